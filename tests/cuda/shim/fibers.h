#pragma once

#include <cstddef>
#include <functional>

struct dim3 {
  unsigned x, y, z;

  constexpr dim3(unsigned first = 1, unsigned second = 1, unsigned third = 1) : x(first), y(second), z(third) {}
};

inline dim3 threadIdx;
inline dim3 blockIdx;
inline dim3 blockDim;
inline dim3 gridDim;

// A block's threads, as fibers. Each warp runs alone up to the next barrier and each lane alone up to the next warp
// operation, forwards in one block and backwards in the next, so that a missing barrier gives wrong results.
namespace shim {

enum class WarpOp { barrier, shuffle_xor, shuffle_up, load_matrices, mma };

void run_grid(dim3 grid, unsigned threads, size_t shared_bytes, const std::function<void()>& thread);

// The rest is for the running thread.
void* shared_memory();
void wait_for_block();
// A copy lands only when it is waited for. Until then its target holds NaNs.
void start_copy(void* to, const void* from, size_t size);
void finish_copies();

constexpr size_t kMostExchangedBytes = 48;
void* exchange_table();
void wait_for_warp(WarpOp op);

// Every lane's value, once all 32 have come with the same op. Valid until the lane's next exchange.
template <class T>
const T* exchange(WarpOp op, const T& value) {
  static_assert(sizeof(T) <= kMostExchangedBytes);
  T* const table = static_cast<T*>(exchange_table());
  table[threadIdx.x % 32] = value;
  wait_for_warp(op);
  return table;
}

}  // namespace shim
