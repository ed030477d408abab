#pragma once

#include "nn/forward.h"
#include "nn/loader.h"

namespace talus::nn {

struct PooledIndexConfig {
  int heads = 0;
  int head_dim = 0;
  int pool = 1;       // positions that share a key, a power of two
  int top_pools = 0;  // how many a token chooses

  // The most positions that a token then attends to: those of its pools, and those that are not yet in a whole pool.
  int top_positions() const { return (top_pools + 1) * pool - 1; }
};

// The caches of an indexer that ranks pools of positions. A family puts its own projections, norms and rope around it.
// Every rank has all of it.
class PooledIndex {
 public:
  struct Pools {
    Tensor keys;    // in the row of each pool's last token
    Tensor starts;  // the first position of each token's pool
  };

  // See PoolOp for `gate_bias`, which is on the device. Without one, a pool's key is the plain mean.
  PooledIndex(const Loader& load, const PooledIndexConfig& config, const float* gate_bias = nullptr);

  const PooledIndexConfig& config() const { return config_; }

  // A row of `members` is a token's key, and then its gates if there is a bias.
  Pools pool(const Forward& pass, const Tensor& members) const;
  // Caches the pools' keys, and returns those that each token chooses, as SelectOp lists them.
  Tensor select(const Forward& pass, const Tensor& keys, const Tensor& queries, const Tensor& head_weights) const;

 private:
  PooledIndexConfig config_;
  const float* gate_bias_;
  const FloatRowCache* members_;
  const IndexKeyCache* keys_;
};

}  // namespace talus::nn
