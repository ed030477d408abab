#pragma once

#include "backends/cuda/kernels/threads.cuh"
#include "backends/cuda/launcher.h"

// For kernels that compute each column of a row on its own. grid.x is the row, and grid.y shares out its columns.
namespace talus::cuda {

constexpr int kColsPerThread = 4;

template <class Args>
void launch_over_columns(Launcher& to, void (*kernel)(Args), Rows rows, int cols, const Args& args) {
  const int items = ceil_div(cols, kColsPerThread);
  const int threads = threads_for(items, 256);
  to.launch(kernel, dim3(rows.capacity, ceil_div(items, threads)), threads, args);
}

// A thread's columns lie a block's width apart, so that each access of a warp is to consecutive addresses.
__device__ inline int own_column(int index) {
  return (static_cast<int>(blockIdx.y) * kColsPerThread + index) * thread_count() + thread_index();
}

// Sets out[col] to value(col) for this thread's columns. The stores come last, since `out` may be an input, and a store
// would hold back the loads after it.
template <class T, class Value>
__device__ void write_columns(T* out, int cols, Value value) {
  T values[kColsPerThread] = {};
#pragma unroll
  for (int i = 0; i < kColsPerThread; ++i) {
    if (own_column(i) < cols) values[i] = value(own_column(i));
  }
#pragma unroll
  for (int i = 0; i < kColsPerThread; ++i) {
    if (own_column(i) < cols) out[own_column(i)] = values[i];
  }
}

}  // namespace talus::cuda
