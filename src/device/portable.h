#pragma once

// Marks a small function that the host, the CPU's kernels and the GPU's kernels all call. It is always inlined, since
// the linker would otherwise keep one copy, which could be the one compiled for instructions that the host lacks.
#ifdef __CUDACC__
#define TALUS_PORTABLE __host__ __device__ __forceinline__
#else
#define TALUS_PORTABLE inline __attribute__((always_inline))
#endif
