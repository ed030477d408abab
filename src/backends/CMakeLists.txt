talus_module(backends PUBLIC talus_device PRIVATE ${CMAKE_DL_LIBS} EXCLUDE "/cpu/kernels/" "/backends/cuda/")
add_subdirectory(cuda)
set_source_files_properties(cpu/packed_weight.cpp cpu/ops/select.cpp cpu/ops/select_blocks.cpp cpu/ops/sample.cpp
                            PROPERTIES COMPILE_OPTIONS -O3)

file(GLOB kernel_sources CONFIGURE_DEPENDS cpu/kernels/*.cpp)

# cpu/kernels/op_table.cpp includes this list, so a new op's kernel needs no mention anywhere.
file(GLOB op_kernels CONFIGURE_DEPENDS cpu/kernels/ops/*.h)
list(TRANSFORM op_kernels REPLACE ".*/(backends/cpu/kernels/ops/.*)" "#include \"\\1\"\n")
string(JOIN "" op_kernel_includes ${op_kernels})
file(CONFIGURE OUTPUT generated/cpu_op_kernels.h CONTENT "${op_kernel_includes}")

# Each instruction set has two translation units, since every file would spend half a second on the intrinsics' header.
file(GLOB matmul_sources CONFIGURE_DEPENDS cpu/kernels/matmul_*.cpp)
set_source_files_properties(${kernel_sources} PROPERTIES UNITY_GROUP others)
set_source_files_properties(${matmul_sources} PROPERTIES UNITY_GROUP matmul)

# talus_kernels(ISA SOURCES flags...): kernels, compiled for one instruction set. cpu/isa.cpp picks one at run time.
function(talus_kernels isa sources)
  add_library(talus_kernels_${isa} OBJECT ${sources})
  set_target_properties(talus_kernels_${isa} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  target_include_directories(talus_kernels_${isa} PRIVATE "${PROJECT_SOURCE_DIR}/src"
                                                          "${CMAKE_CURRENT_BINARY_DIR}/generated")
  target_compile_definitions(talus_kernels_${isa} PRIVATE TALUS_ISA=${isa} TALUS_ISA_NAME="${isa}")
  target_compile_options(talus_kernels_${isa} PRIVATE ${ARGN})
  if(TALUS_SANITIZE AND NOT isa STREQUAL "generic")
    target_compile_options(talus_kernels_${isa} PRIVATE -O1)  # unoptimised and checked, they run 100 times slower
  endif()
  if(TALUS_SANITIZE MATCHES "undefined")
    # GCC warns, under no flag of its own, that it cannot unroll a loop whose condition UBSan checks.
    target_compile_options(talus_kernels_${isa} PRIVATE -w)
  endif()
  target_sources(talus_backends PRIVATE $<TARGET_OBJECTS:talus_kernels_${isa}>)
endfunction()

talus_kernels(generic "${kernel_sources}")
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  set(avx2 -mavx2 -mfma -mf16c)
  set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512vl -mavx512dq -mavx512vnni)
  talus_kernels(avx2 "${kernel_sources}" ${avx2})
  if(TALUS_AVX512)
    talus_kernels(avx512 "${kernel_sources}" ${avx512})
    talus_kernels(avx512bf16 "cpu/kernels/bf16/matmul_bf16.cpp;cpu/kernels/matmul_outputs.cpp" ${avx512} -mavx512bf16)
  else()
    target_compile_definitions(talus_backends PRIVATE TALUS_WITHOUT_AVX512)
  endif()
elseif(CMAKE_SYSTEM_PROCESSOR STREQUAL "aarch64")
  talus_kernels(neon "${kernel_sources}" -march=armv8.2-a+dotprod)
endif()
