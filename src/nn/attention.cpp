#include "nn/attention.h"

namespace talus {

HeadsNorm::HeadsNorm(const LoadContext& load, const std::string& module, int heads)
    : ranks_(load.config.qk_norm == QkNorm::per_head ? Placement::alone() : load.placement.tensor),
      norm_(load, gathered_weights(load, module, heads), load.config.norm_eps) {}

// Heads that several ranks hold are all repeated equally often, which leaves their mean square as it is.
std::vector<float> HeadsNorm::gathered_weights(const LoadContext& load, const std::string& module, int heads) const {
  const int head_dim = load.config.head_dim;
  if (load.config.qk_norm == QkNorm::per_head) heads = 1;
  const std::vector<float> stored = load.tensors.vector(module + ".weight", heads * head_dim);
  std::vector<float> weights;
  for (int rank = 0; rank < ranks_->size(); ++rank) {
    const Range part = Share{rank, ranks_->size()}.of_heads(heads, head_dim);
    weights.insert(weights.end(), stored.begin() + part.first, stored.begin() + part.end());
  }
  return weights;
}

Matrix HeadsNorm::operator()(Stream& stream, const Matrix& heads) const {
  Matrix all = heads;
  if (ranks_->size() > 1) {
    all = stream.matrix(heads.rows, heads.cols * ranks_->size());
    stream.submit("all_gather", AllGatherColumnsOp{heads, all, ranks_});
  }
  norm_.apply_in_place(stream, all);
  return all.columns(heads.cols * ranks_->rank(), heads.cols);
}

Attention::Attention(const LoadContext& load, const std::string& module)
    : queries_(load.placement.tensor_share().of_heads(load.config.heads, load.config.head_dim)),
      keys_(load.placement.tensor_share().of_heads(load.config.kv_heads, load.config.head_dim)),
      scale_(load.config.attention_scale),
      interleaved_rope_(load.config.rope.interleaved),
      qkv_(load, "qkv",
           {{module + ".q_proj", load.config.heads * load.config.head_dim, load.config.qkv_bias, queries_},
            {module + ".k_proj", load.config.kv_heads * load.config.head_dim, load.config.qkv_bias, keys_},
            {module + ".v_proj", load.config.kv_heads * load.config.head_dim, load.config.qkv_bias, keys_}},
           load.config.hidden_size),
      output_(load, "attention_out", {{module + ".o_proj", load.config.hidden_size, load.config.output_bias}},
              load.config.heads * load.config.head_dim, LinearKind::plain, queries_),
      cache_(load.caches.declare(KvCache{{}, keys_.count / load.config.head_dim, load.config.head_dim})) {
  if (load.config.qk_norm == QkNorm::none) return;
  query_norm_.emplace(load, module + ".q_norm", load.config.heads);
  key_norm_.emplace(load, module + ".k_norm", load.config.kv_heads);
}

void Attention::add_to(const ForwardPass& pass, const Matrix& in, const Matrix& residual) const {
  Stream& stream = pass.stream;
  const Matrix qkv = qkv_(stream, in);
  Matrix queries = qkv.columns(0, queries_.count);
  Matrix keys = qkv.columns(queries_.count, keys_.count);
  const Matrix values = qkv.columns(queries_.count + keys_.count, keys_.count);
  if (query_norm_) queries = (*query_norm_)(stream, queries);
  if (key_norm_) keys = (*key_norm_)(stream, keys);
  const auto rotate = [&](const Matrix& heads) {
    stream.submit("rope", RopeOp{heads, pass.angles, cache_.head_dim, 0, interleaved_rope_});
  };
  if (queries.data == qkv.data) {
    rotate(qkv.columns(0, queries.cols + keys.cols));
  } else {
    rotate(queries);
    rotate(keys);
  }
  stream.submit("cache_write", StoreKvOp{keys, values, cache_, &pass.metadata});

  const Matrix attended = stream.matrix(in.rows, queries.cols);
  stream.submit("attention", AttentionOp{queries, attended, cache_, &pass.metadata, scale_});
  output_.add_to(stream, attended, residual);
}

}  // namespace talus
