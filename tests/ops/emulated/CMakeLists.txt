# The kernels of the wider x86 instruction sets, compiled for AVX2 over SIMDe, so that the op suite covers every set on
# any host. offer_emulated.cpp adds those that the host lacks to the suite's devices.
if(NOT CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64" OR TALUS_SANITIZE)
  return()
endif()

add_library(talus_emulated_kernels OBJECT offer_emulated.cpp)
target_link_libraries(talus_emulated_kernels PRIVATE talus_backends)
target_link_libraries(ops_test PRIVATE talus_emulated_kernels)

foreach(isa avxvnni avx512bw avx512 avx512bf16)
  string(TOUPPER "${isa}" name)
  # -O1 halves the time to compile. GCC warns that vectors wider than the target's have no stable calling convention.
  talus_compile_kernels(emulated_${isa} -mavx2 -mfma -mf16c -O1 -Wno-psabi -DTALUS_EMULATE_${name}
                        -include "${CMAKE_CURRENT_SOURCE_DIR}/intrinsics.h")
  target_sources(talus_emulated_kernels INTERFACE $<TARGET_OBJECTS:talus_kernels_emulated_${isa}>)
endforeach()
