#include "nn/indexer.h"

namespace talus {
namespace {

constexpr float kIndexKeyNormEps = 1e-6f;

}  // namespace

Indexer::Indexer(const LoadContext& load, const std::string& module)
    : interleaved_rope_(load.config.indexer->rope_interleaved),
      queries_(load, "index_queries", {{module + ".wq_b", load.config.indexer->heads * load.config.indexer->head_dim}},
               load.config.latent->query_rank),
      keys_(load, "index_keys", {{module + ".wk", load.config.indexer->head_dim}}, load.config.hidden_size),
      head_weights_(load, "index_weights", {{module + ".weights_proj", load.config.indexer->heads}},
                    load.config.hidden_size, LinearKind::exact),
      key_norm_(load, module + ".k_norm", load.config.indexer->head_dim, kIndexKeyNormEps, NormKind::layer),
      cache_(load.caches.declare(IndexKeyCache{{}, load.config.indexer->head_dim})) {}

// The publisher's constant factor on the scores is left out, since it cannot change their order.
void Indexer::select(const ForwardPass& pass, const Matrix& in, const Matrix& query_latent) const {
  Stream& stream = pass.stream;
  const Matrix keys = keys_(stream, in);
  const Matrix head_weights = head_weights_(stream, in);
  const Matrix queries = queries_(stream, query_latent);
  key_norm_.apply_in_place(stream, keys);
  for (const Matrix& heads : {queries, keys}) {
    stream.submit("rope", RopeOp{heads, pass.angles, cache_.dim, 0, interleaved_rope_});
  }
  stream.submit("cache_write", StoreIndexKeysOp{keys, cache_, &pass.metadata});
  stream.submit("index_select", SelectOp{queries, head_weights, pass.selection, cache_, &pass.metadata});
}

}  // namespace talus
