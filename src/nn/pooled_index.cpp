#include "nn/pooled_index.h"

namespace talus::nn {

PooledIndex::PooledIndex(const Loader& load, const PooledIndexConfig& config, const float* gate_bias)
    : config_(config),
      gate_bias_(gate_bias),
      members_(load.caches.declare(FloatRowCache{{}, (gate_bias != nullptr ? 2 : 1) * config.head_dim}, config.pool)),
      keys_(load.caches.declare(IndexKeyCache{{.pool = config.pool}, config.head_dim})) {}

PooledIndex::Pools PooledIndex::pool(const Forward& pass, const Tensor& members) const {
  const Pools pools{pass.recorder.activations(pass.tokens, config_.head_dim),
                    pass.recorder.tensor(pass.tokens, 1, DType::int32)};
  pass.recorder.submit("cache_write", StoreFloatRowsOp{members, *members_, &pass.metadata});
  pass.recorder.submit("pool", PoolOp{pools.keys, pools.starts, *members_, &pass.metadata, gate_bias_, config_.pool});
  return pools;
}

Tensor PooledIndex::select(const Forward& pass, const Tensor& keys, const Tensor& queries,
                           const Tensor& head_weights) const {
  const Tensor chosen = pass.recorder.tensor(pass.tokens, config_.top_pools, DType::int32);
  pass.recorder.submit("cache_write", StoreIndexKeysOp{keys, *keys_, &pass.metadata});
  pass.recorder.submit("index_select", SelectOp{queries, head_weights, chosen, *keys_, &pass.metadata});
  return chosen;
}

}  // namespace talus::nn
