#include "layers/attention.h"

namespace talus {

Attention::Attention(const LoadContext& load, const std::string& module)
    : query_width_(load.config.heads * load.config.head_dim),
      key_width_(load.config.kv_heads * load.config.head_dim),
      scale_(load.config.attention_scale),
      interleaved_rope_(load.config.rope.interleaved),
      qkv_(load, "qkv",
           {{module + ".q_proj", query_width_, load.config.qkv_bias},
            {module + ".k_proj", key_width_, load.config.qkv_bias},
            {module + ".v_proj", key_width_, load.config.qkv_bias}},
           load.config.hidden_size),
      output_(load, "attention_out", {{module + ".o_proj", load.config.hidden_size, load.config.output_bias}},
              query_width_),
      cache_(load.caches.declare(KvCache{{}, load.config.kv_heads, load.config.head_dim})) {
  const ModelConfig& config = load.config;
  if (config.qk_norm == QkNorm::none) return;
  const bool per_head = config.qk_norm == QkNorm::per_head;
  query_norm_.emplace(load, module + ".q_norm", per_head ? config.head_dim : query_width_, config.norm_eps);
  key_norm_.emplace(load, module + ".k_norm", per_head ? config.head_dim : key_width_, config.norm_eps);
}

void Attention::add_to(const ForwardPass& pass, const Matrix& in, const Matrix& residual) const {
  Stream& stream = pass.stream;
  const Matrix qkv = qkv_(stream, in);
  const Matrix queries = qkv.columns(0, query_width_);
  const Matrix keys = qkv.columns(query_width_, key_width_);
  const Matrix values = qkv.columns(query_width_ + key_width_, key_width_);
  if (query_norm_) query_norm_->apply_in_place(stream, queries);
  if (key_norm_) key_norm_->apply_in_place(stream, keys);
  stream.submit("rope",
                RopeOp{qkv.columns(0, query_width_ + key_width_), pass.angles, cache_.head_dim, 0, interleaved_rope_});
  stream.submit("cache_write", StoreKvOp{keys, values, cache_, &pass.metadata});

  const Matrix attended = stream.matrix(in.rows, query_width_);
  stream.submit("attention", AttentionOp{queries, attended, cache_, &pass.metadata, scale_});
  output_.add_to(stream, attended, residual);
}

}  // namespace talus
