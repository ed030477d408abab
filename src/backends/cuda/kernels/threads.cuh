#pragma once

#include <algorithm>
#include <cmath>

#include "backends/cuda/kernels/ptx.cuh"
#include "base/numeric.h"
#include "device/attention_metadata.h"

// Blocks are one-dimensional and hold whole warps. Every lane of a warp takes part in each shuffle.
namespace talus::cuda {

constexpr int kWarp = 32;
constexpr unsigned kAllLanes = 0xffffffff;
constexpr float kLowestFloat = -3.4028234e38f;

__device__ inline int thread_index() { return static_cast<int>(threadIdx.x); }
__device__ inline int thread_count() { return static_cast<int>(blockDim.x); }
__device__ inline int lane_index() { return static_cast<int>(threadIdx.x % kWarp); }
__device__ inline int warp_index() { return static_cast<int>(threadIdx.x / kWarp); }
__device__ inline int warp_count() { return static_cast<int>(blockDim.x / kWarp); }
// A lane's place in the tensor cores' layouts.
__device__ inline int lane_group() { return lane_index() / 4; }
__device__ inline int lane_member() { return lane_index() % 4; }

// Whole warps, enough for `items` but no more than `most`.
inline int threads_for(int items, int most) { return std::min(round_up(items, kWarp), most); }

__device__ inline bool is_live(const Rows& rows, int row) { return row < *rows.live; }

struct Sum {
  template <class T>
  __device__ T operator()(T a, T b) const {
    return a + b;
  }
};

struct Largest {
  template <class T>
  __device__ T operator()(T a, T b) const {
    return a < b ? b : a;
  }
};

// Over each run of kLanes lanes, all of which get the result.
template <int kLanes = kWarp, class T, class Combine>
__device__ T warp_reduce(T value, Combine combine) {
#pragma unroll
  for (int distance = kLanes / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

// The sum of this lane's value and those before it.
template <class T>
__device__ T warp_prefix_sum(T value) {
#pragma unroll
  for (int distance = 1; distance < kWarp; distance *= 2) {
    const T earlier = __shfl_up_sync(kAllLanes, value, distance);
    if (lane_index() >= distance) value += earlier;
  }
  return value;
}

// Shows every thread the value of each warp's last lane, until the next call.
template <class T>
__device__ const T* share_between_warps(T value) {
  __shared__ T values[kWarp];
  __syncthreads();
  if (lane_index() == kWarp - 1) values[warp_index()] = value;
  __syncthreads();
  return values;
}

template <class T, class Combine>
__device__ T block_reduce(T value, Combine combine) {
  const T* const values = share_between_warps(warp_reduce(value, combine));
  T result = values[0];
  for (int warp = 1; warp < warp_count(); ++warp) result = combine(result, values[warp]);
  return result;
}

// The sum of the values of the threads before this one. Adds the whole block's to `total`.
__device__ inline int block_prefix_sum(int value, int& total) {
  const int inclusive = warp_prefix_sum(value);
  const int* const sums = share_between_warps(inclusive);
  int before = inclusive - value;
  for (int warp = 0; warp < warp_count(); ++warp) {
    if (warp < warp_index()) before += sums[warp];
    total += sums[warp];
  }
  return before;
}

__device__ inline uint4 f16_unit(const float (&values)[8]) {
  return {f16_pair(values[0], values[1]), f16_pair(values[2], values[3]), f16_pair(values[4], values[5]),
          f16_pair(values[6], values[7])};
}

}  // namespace talus::cuda
