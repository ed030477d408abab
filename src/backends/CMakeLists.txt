talus_module(backends PUBLIC talus_device EXCLUDE "/cpu/kernels/")
set_source_files_properties(cpu/packed_weight.cpp cpu/ops/select.cpp cpu/ops/sample.cpp PROPERTIES COMPILE_OPTIONS -O3)

file(GLOB kernel_sources CONFIGURE_DEPENDS cpu/kernels/*.cpp)

# talus_kernels(ISA flags...): the kernels, compiled for one instruction set. cpu/isa.cpp picks one at run time.
function(talus_kernels isa)
  add_library(talus_kernels_${isa} OBJECT ${kernel_sources})
  target_include_directories(talus_kernels_${isa} PRIVATE "${PROJECT_SOURCE_DIR}/src")
  target_compile_definitions(talus_kernels_${isa} PRIVATE TALUS_ISA=${isa} TALUS_ISA_NAME="${isa}")
  target_compile_options(talus_kernels_${isa} PRIVATE ${ARGN})
  target_sources(talus_backends PRIVATE $<TARGET_OBJECTS:talus_kernels_${isa}>)
endfunction()

talus_kernels(generic)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  set(avx2 -mavx2 -mfma -mf16c)
  set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512vl -mavx512dq -mavx512vnni)
  talus_kernels(avx2 ${avx2})
  talus_kernels(avx512 ${avx512})
  talus_kernels(avx512bf16 ${avx512} -mavx512bf16)
elseif(CMAKE_SYSTEM_PROCESSOR STREQUAL "aarch64")
  talus_kernels(neon -march=armv8.2-a+dotprod)
endif()
