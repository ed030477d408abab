#pragma once

#include <bit>

#include "models/config/limits.h"
#include "nn/pooled_index.h"
#include "weights/config_keys.h"

namespace talus::models {

// `budget` counts positions, not pools.
inline nn::PooledIndexConfig read_pooled_index(const JsonField& heads, const JsonField& head_dim, const JsonField& pool,
                                               const JsonField& budget) {
  constexpr int kLongestPool = 1024;
  const int length = pool.integer(1, kLongestPool);
  if (!std::has_single_bit(static_cast<unsigned>(length))) pool.refuse("talus supports only powers of two");
  const int positions = budget.integer(1, kMaxDimension);
  if (positions % length != 0) budget.refuse("it must be a multiple of the {} positions in a pool", length);
  return {heads.integer(1, kMaxHeads), head_dim.integer(1, kMaxHeadDim), length, positions / length};
}

}  // namespace talus::models
