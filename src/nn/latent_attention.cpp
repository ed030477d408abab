#include "nn/latent_attention.h"

#include <cstring>

#include "base/error.h"

namespace talus {
namespace {

Projection query_heads(const ModelConfig& config, const std::string& module, Share share) {
  return {module, config.heads * config.head_dim, false, share.of_heads(config.heads, config.head_dim)};
}

Projection query_projection(const ModelConfig& config, const std::string& module, Share share) {
  if (config.latent->query_rank == 0) return query_heads(config, module + ".q_proj", share);
  return {module + ".q_a_proj", config.latent->query_rank, config.qkv_bias};
}

// Rows [first, first + count) of `source`, or their transpose, in an unquantised encoding.
StoredMatrix copy_rows(const StoredMatrix& source, int first, int count, bool transpose, Encoding encoding) {
  const size_t element = encoding == Encoding::f32 ? 4 : 2;
  const auto bytes = std::make_shared<std::vector<std::byte>>(element * count * source.cols);
  std::vector<float> row(source.cols);
  for (size_t r = 0; r < count; ++r) {
    source.decode_row(first + static_cast<int>(r), row.data());
    for (size_t c = 0; c < row.size(); ++c) {
      std::byte* const out = bytes->data() + element * (transpose ? c * count + r : r * row.size() + c);
      if (encoding == Encoding::f32) {
        std::memcpy(out, &row[c], sizeof(float));
      } else {
        const uint16_t half = encoding == Encoding::bf16 ? float_to_bf16(row[c]) : float_to_f16(row[c]);
        std::memcpy(out, &half, sizeof half);
      }
    }
  }
  const int cols = transpose ? count : source.cols;
  return {.encoding = encoding,
          .rows = transpose ? source.cols : count,
          .cols = cols,
          .data = bytes->data(),
          .row_bytes = element * cols,
          .owner = bytes};
}

}  // namespace

LatentAttention::LatentAttention(const LoadContext& load, const std::string& module, bool owns_indexer)
    : shape_(*load.config.latent),
      share_(load.placement.tensor_share()),
      scale_(load.config.attention_scale),
      interleaved_rope_(load.config.rope.interleaved),
      down_(load, "latent_down",
            {query_projection(load.config, module, share_),
             {module + ".kv_a_proj_with_mqa", shape_.kv_rank + shape_.rope_dim, load.config.qkv_bias}},
            load.config.hidden_size),
      latent_norm_(load, module + ".kv_a_layernorm", shape_.kv_rank, shape_.inner_norm_eps),
      output_(load, "attention_out", {{module + ".o_proj", load.config.hidden_size, load.config.output_bias}},
              load.config.heads * shape_.value_dim, LinearKind::plain,
              share_.of_heads(load.config.heads, shape_.value_dim)),
      cache_(load.caches.declare(LatentCache{{}, shape_.kv_rank, shape_.rope_dim})) {
  if (shape_.query_rank > 0) {
    query_norm_.emplace(load, module + ".q_a_layernorm", shape_.query_rank, shape_.inner_norm_eps);
    query_up_ = Linear(load, "query_up", {query_heads(load.config, module + ".q_b_proj", share_)}, shape_.query_rank);
  }
  load_absorbed(load, module + ".kv_b_proj");
  if (!owns_indexer) return;
  if (!load.tensors.has_module(module + ".indexer.wk")) {
    fail("{} makes {} a full indexer layer, but the checkpoint has no {}.indexer weights",
         load.config.indexer->roles_key, module, module);
  }
  indexer_.emplace(load, module + ".indexer");
}

// Splits each head's rows of kv_b_proj into the key's matrix, transposed to act on the query, and the value's.
// Scales do not survive a transpose, so a quantised matrix is expanded.
void LatentAttention::load_absorbed(const LoadContext& load, const std::string& module) {
  const Range heads = share_.of(load.config.heads);
  const int head_rows = shape_.nope_dim + shape_.value_dim;
  const StoredMatrix stored = load.tensors.linear(module, load.config.heads * head_rows, shape_.kv_rank, false).weight;
  const Encoding expanded = load.precision == Precision::float32 ? Encoding::f32 : Encoding::f16;
  const auto load_stack = [&](const WeightShape& shape, int first, int count, bool transpose) -> const Weight& {
    return load.device.load_weight(shape, [&](int head) {
      return std::vector{copy_rows(stored, (heads.first + head) * head_rows + first, count, transpose,
                                   stored.quantized() ? expanded : stored.encoding)};
    });
  };
  absorb_keys_.emplace("absorb_keys",
                       load_stack({shape_.kv_rank, shape_.nope_dim, heads.count}, 0, shape_.nope_dim, true));
  expand_values_.emplace("expand_values", load_stack({shape_.value_dim, shape_.kv_rank, heads.count}, shape_.nope_dim,
                                                     shape_.value_dim, false));
}

void LatentAttention::add_to(const ForwardPass& pass, const Matrix& in, const Matrix& residual) const {
  Stream& stream = pass.stream;
  const Matrix down = down_(stream, in);
  const Matrix query_part = down.columns(0, down.cols - cache_.width());
  const Matrix cache_row = down.columns(query_part.cols, cache_.width());
  latent_norm_.apply_in_place(stream, cache_row.columns(0, shape_.kv_rank));
  stream.submit("rope", RopeOp{cache_row, pass.angles, cache_.width(), shape_.kv_rank, interleaved_rope_});
  stream.submit("cache_write", StoreLatentOp{cache_row, cache_, &pass.metadata});

  if (query_norm_) query_norm_->apply_in_place(stream, query_part);
  if (indexer_ && !pass.keep_selection) {
    const Stream::Scope scope(stream);
    indexer_->select(pass, in, query_part);
  }
  const Matrix queries = query_up_ ? (*query_up_)(stream, query_part) : query_part;
  stream.submit("rope",
                RopeOp{queries, pass.angles, shape_.nope_dim + shape_.rope_dim, shape_.nope_dim, interleaved_rope_});

  const Matrix absorbed = (*absorb_keys_)(stream, queries);
  const Matrix attended = stream.matrix(in.rows, absorbed.cols);
  stream.submit("attention",
                LatentAttentionOp{absorbed, queries, attended, pass.selection, cache_, &pass.metadata, scale_});
  output_.add_to(stream, (*expand_values_)(stream, attended), residual);
}

}  // namespace talus
