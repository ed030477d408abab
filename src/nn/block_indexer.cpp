#include "nn/block_indexer.h"

namespace talus::nn {

BlockIndexer::BlockIndexer(const Loader& load, int hidden_size, const BlockIndexerConfig& config)
    : config_(config),
      own_queries_(load.share().of_heads(config.heads, config.head_dim)),
      queries_and_key_(
          load, "index_queries_keys",
          {{"index_q_proj", config.heads * config.head_dim, false, {own_queries_}}, {"index_k_proj", config.head_dim}},
          hidden_size),
      query_norm_(Norm::rms_plus_one(load.at("index_q_norm"), config.head_dim, config.norm_eps)),
      key_norm_(Norm::rms_plus_one(load.at("index_k_norm"), config.head_dim, config.norm_eps)),
      cache_(load.caches.declare(IndexKeyCache{{}, config.head_dim})) {}

BlockSelection BlockIndexer::operator()(const Forward& pass, const Tensor& in, const Rotation& rotation) const {
  Recorder& recorder = pass;
  const int dim = config_.head_dim;
  // The local blocks need no score, so only the rest of the budget is listed.
  const int ranked = config_.top_k - config_.local_blocks;
  const BlockSelection selection{.lists = recorder.tensor(in.rows, own_queries_.count / dim * ranked, DType::int32),
                                 .length = config_.block_length,
                                 .top_k = ranked,
                                 .recent = (config_.local_blocks - 1) * config_.block_length + 1};
  const Recorder::Scope scope(recorder);
  const Tensor both = queries_and_key_(pass, in);
  const Tensor queries = both.columns(0, own_queries_.count);
  const Tensor keys = both.columns(own_queries_.count, dim);
  query_norm_.apply_in_place(pass, queries);
  key_norm_.apply_in_place(pass, keys);
  rotation.apply(pass, both, dim);
  recorder.submit("cache_write", StoreIndexKeysOp{keys, *cache_, &pass.metadata});
  recorder.submit("index_select", SelectBlocksOp{queries, selection, *cache_, &pass.metadata});
  return selection;
}

}  // namespace talus::nn
