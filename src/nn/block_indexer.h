#pragma once

#include "nn/linear.h"
#include "nn/norm.h"
#include "nn/rope.h"

namespace talus::nn {

struct BlockIndexerConfig {
  int heads = 0;  // one for each KV head of the attention
  int head_dim = 0;
  int block_length = 0;
  int top_k = 0;         // the blocks that a token sees, its local ones included
  int local_blocks = 0;  // the token's own block and those just before it, which it always sees; 1 to top_k - 1
  float norm_eps = 0;
};

// MiniMax-M3's indexer, which chooses for each KV head the blocks of keys that attention reads. A tensor-parallel rank
// has the query heads that go with its KV heads, and its own copy of the single key head.
class BlockIndexer {
 public:
  // `load` is at the attention's module.
  BlockIndexer(const Loader& load, int hidden_size, const BlockIndexerConfig& config);

  // Caches the tokens' keys, and then selects.
  BlockSelection operator()(const Forward& pass, const Tensor& in, const Rotation& rotation) const;

 private:
  BlockIndexerConfig config_;
  Range own_queries_;
  Linear queries_and_key_;
  Norm query_norm_;
  Norm key_norm_;
  const IndexKeyCache* cache_;
};

}  // namespace talus::nn
