// Every kernel source, as CMake lists them for nvcc.
#include "cuda_kernels.cu"
