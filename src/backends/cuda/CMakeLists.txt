set(TALUS_CUDA AUTO CACHE STRING "Build libtalus-cuda.so: ON, OFF, or AUTO for where there is an NVIDIA GPU and nvcc")
set_property(CACHE TALUS_CUDA PROPERTY STRINGS AUTO ON OFF)
set(TALUS_CUDA_ARCHITECTURES "" CACHE STRING
    "native, all, or a list such as 80;90. Empty means native if TALUS_CUDA is AUTO, and else all")

# talus_cuda_module(TARGET FOLDER): the host code as FOLDER/libtalus-cuda.so. The caller adds kernels and a runtime.
function(talus_cuda_module target folder)
  file(GLOB sources CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/src/backends/cuda/*.cpp")
  add_library(${target} MODULE ${sources})
  set_target_properties(${target} PROPERTIES OUTPUT_NAME talus-cuda LIBRARY_OUTPUT_DIRECTORY "${folder}"
                                             CXX_VISIBILITY_PRESET hidden UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  target_compile_definitions(${target} PRIVATE TALUS_VERSION="${PROJECT_VERSION}")
  target_link_libraries(${target} PRIVATE talus_device ${CMAKE_DL_LIBS})
endfunction()

# The kernels form one translation unit, since each would spend most of its time on the same headers.
file(GLOB kernels CONFIGURE_DEPENDS kernels/*.cu)
list(TRANSFORM kernels REPLACE ".*/(backends/cuda/kernels/.*)" "#include \"\\1\"\n")
string(JOIN "" includes ${kernels})
set(all_kernels "${PROJECT_BINARY_DIR}/cuda_kernels.cu")
file(CONFIGURE OUTPUT "${all_kernels}" CONTENT "${includes}")

if(NOT TALUS_CUDA OR TALUS_SANITIZE OR CMAKE_CROSSCOMPILING)
  return()
endif()
string(TOUPPER "${TALUS_CUDA}" choice)
if(choice STREQUAL "AUTO")
  # Under WSL there is no device file of NVIDIA's, and the driver's library is the sign of a GPU.
  file(GLOB gpus /dev/nvidia[0-9]* /proc/driver/nvidia/gpus/* /usr/lib/wsl/lib/libcuda.so*)
  if(NOT gpus)
    message(STATUS "No NVIDIA GPU: building without --device cuda. -DTALUS_CUDA=ON builds it anyway")
    return()
  endif()
endif()
# Debian 12's CMake, 3.25.1, fails on a toolkit without nvToolsExt, as CUDA 13 is, if the project asks for 3.25.
set(CMAKE_MINIMUM_REQUIRED_VERSION 3.24)
find_package(CUDAToolkit 12.1 QUIET)
if(NOT CUDAToolkit_FOUND OR NOT CUDAToolkit_NVCC_EXECUTABLE)
  set(remedy "Put nvcc 12.1 or later on the PATH, or name its toolkit with -DCUDAToolkit_ROOT=FOLDER.")
  if(NOT choice STREQUAL "AUTO")
    message(FATAL_ERROR "TALUS_CUDA is ${TALUS_CUDA}, but there is no nvcc. ${remedy} -DTALUS_CUDA=OFF builds without it.")
  endif()
  message(WARNING "There is an NVIDIA GPU but no nvcc, so talus is built without --device cuda. ${remedy}")
  return()
endif()

set(architectures "${TALUS_CUDA_ARCHITECTURES}")
if(NOT architectures AND choice STREQUAL "AUTO")
  set(architectures native)
elseif(NOT architectures)
  set(architectures all)
endif()
include("${PROJECT_SOURCE_DIR}/cmake/cuda_architectures.cmake")
talus_cuda_targets(targets "${architectures}" "${CUDAToolkit_NVCC_EXECUTABLE}")

# Contraction is off as it is on the CPU, so that a fused kernel has the bits of its parts.
# -lineinfo is left out, since it makes the kernels four times as large.
set(flags -std=c++20 -O2 --expt-relaxed-constexpr --fmad=false -Xcompiler=-fPIC,-fvisibility=hidden
          ${targets} -Xfatbin=-compress-all)
if(TALUS_WERROR)
  list(APPEND flags -Werror=all-warnings)
endif()
add_custom_command(
  OUTPUT kernels.o
  BYPRODUCTS ptxas_report.txt  # for tools/check_spills.py
  COMMAND bash "${PROJECT_SOURCE_DIR}/cmake/keep_ptxas_report.sh" ptxas_report.txt
          "${CUDAToolkit_NVCC_EXECUTABLE}" -ccbin "${CMAKE_CXX_COMPILER}" ${flags} "-I${PROJECT_SOURCE_DIR}/src"
          -MD -MF kernels.d -c "${all_kernels}" -o "${CMAKE_CURRENT_BINARY_DIR}/kernels.o"
  DEPENDS "${all_kernels}"
  DEPFILE kernels.d
  COMMENT "Building the CUDA kernels"
  VERBATIM)

talus_cuda_module(talus_cuda "${PROJECT_BINARY_DIR}")
target_sources(talus_cuda PRIVATE "${CMAKE_CURRENT_BINARY_DIR}/kernels.o")
target_link_libraries(talus_cuda PRIVATE CUDA::cudart_static CUDA::cublasLt)
target_compile_definitions(talus_cuda PRIVATE TALUS_NCCL_LIBRARY="libnccl.so.2")
target_link_options(talus_cuda PRIVATE -Wl,--no-undefined -Wl,--exclude-libs,ALL)
