#pragma once

#include "backends/cuda/kernels/threads.cuh"

namespace talus::cuda {

using Wide = unsigned long long;  // the 64-bit type that CUDA's atomics take

// Compares as the floats do, with NaN below all others.
__device__ inline uint32_t ordered_key(float value) {
  if (value != value) return 0;
  const uint32_t bits = __float_as_uint(value + 0.0f);  // -0 becomes 0
  return bits >> 31 != 0 ? ~bits : bits | 0x80000000;
}

// The largest of these has the largest value and, among equals, the lowest index. None is 0.
__device__ inline Wide ranked(float value, int index) {
  return Wide{ordered_key(value)} << 32 | ~static_cast<uint32_t>(index);
}

__device__ inline int ranked_index(Wide rank) { return static_cast<int>(~static_cast<uint32_t>(rank)); }

template <class Amount>
struct Weighted {
  uint32_t key;
  Amount amount;
};

// Takes items from the largest key down until their amounts reach `target`, which is from 1 to their sum. Returns the
// last key taken, and how much was still wanted of the items with that key. The whole block calls it.
// It finds the key a byte at a time. Amounts are integers, so that the order of the atomics cannot show.
template <class Amount, class Item>
__device__ Weighted<Amount> find_cutoff(int count, Amount target, Item item) {
  constexpr int kBins = 256;
  constexpr int kBinsPerLane = kBins / kWarp;
  __shared__ Amount bins[kBins];  // largest byte first
  __shared__ Weighted<Amount> found;
  Weighted<Amount> cutoff{0, target};
  for (int shift = 24; shift >= 0; shift -= 8) {
    for (int bin = thread_index(); bin < kBins; bin += thread_count()) bins[bin] = 0;
    __syncthreads();
#pragma unroll 4
    for (int i = thread_index(); i < count; i += thread_count()) {
      const Weighted<Amount> next = item(i);
      const uint32_t byte = (next.key ^ cutoff.key) >> shift;
      if (byte < kBins && next.amount != 0) atomicAdd(&bins[kBins - 1 - byte], next.amount);
    }
    __syncthreads();
    if (warp_index() == 0) {
      const int first = lane_index() * kBinsPerLane;
      Amount own = 0;
      for (int bin = first; bin < first + kBinsPerLane; ++bin) own += bins[bin];
      Amount before = warp_prefix_sum(own) - own;
      for (int bin = first; bin < first + kBinsPerLane; before += bins[bin++]) {
        if (before < cutoff.amount && cutoff.amount <= before + bins[bin]) {
          found = {cutoff.key | static_cast<uint32_t>(kBins - 1 - bin) << shift, cutoff.amount - before};
        }
      }
    }
    __syncthreads();
    cutoff = found;
  }
  return cutoff;
}

// Writes the indices of the `wanted` largest scores in ascending order, padded with -1. Ties go to the lower index. The
// scores are not read if all are wanted. The whole block calls it.
__device__ inline void list_best(const float* scores, int count, int wanted, int32_t* out) {
  if (count <= wanted) {
    for (int i = thread_index(); i < wanted; i += thread_count()) out[i] = i < count ? i : -1;
    return;
  }
  const Weighted<int> cutoff = find_cutoff(count, wanted, [&](int i) {
    return Weighted<int>{ordered_key(scores[i]), 1};
  });

  // Each thread has a run of indices. Of those at the cutoff, the first cutoff.amount stay.
  const int share = ceil_div(count, thread_count());
  const int begin = thread_index() * share;
  const int end = min(begin + share, count);
  int above = 0;
  int tied = 0;
  for (int i = begin; i < end; ++i) {
    above += ordered_key(scores[i]) > cutoff.key;
    tied += ordered_key(scores[i]) == cutoff.key;
  }
  int total = 0;
  tied = block_prefix_sum(tied, total);
  int next = block_prefix_sum(above, total) + min(tied, cutoff.amount);
  for (int i = begin; i < end; ++i) {
    const uint32_t key = ordered_key(scores[i]);
    if (key > cutoff.key || (key == cutoff.key && tied++ < cutoff.amount)) out[next++] = i;
  }
}

}  // namespace talus::cuda
