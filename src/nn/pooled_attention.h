#pragma once

#include "nn/attention.h"

namespace talus::nn {

// DeepSeek-V4's attention, in which one cached row is the key and the value of every head. A token sees the rows of its
// window, and one row for each whole pool before it. Tensor-parallel ranks split the heads, and each keeps every row.
class PooledAttention {
 public:
  // `sinks` names a tensor below the loader's module. With a `pool_length` of 0 there is only the window.
  PooledAttention(const Loader& load, const Heads& heads, float scale, Mask mask, int pool_length,
                  std::string_view sinks);

  // Caches a row for each token.
  void store(const Forward& pass, const Tensor& rows) const;
  // Caches what a KeyPooler gives.
  void store_pools(const Forward& pass, const Tensor& rows) const;
  // `selection` is as SelectOp writes it. If it has no data, a token sees every pool.
  Tensor operator()(const Forward& pass, const Tensor& queries, const Tensor& selection) const;

 private:
  const LatentCache* recent_;
  const LatentCache* pooled_ = nullptr;
  const float* sinks_ = nullptr;
  float scale_;
  Mask mask_;
};

}  // namespace talus::nn
