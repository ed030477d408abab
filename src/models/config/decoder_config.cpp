#include "models/config/decoder_config.h"

namespace talus::models {

DecoderConfig::DecoderConfig(const ConfigKeys& keys) {
  keys["is_causal"].allow_only({"true"});
  keys["dual_chunk_attention_config"].allow_only({"null"});
  vocab_size = keys["vocab_size"].integer(1, kMaxVocabulary);
  hidden_size = keys["hidden_size"].integer(1, kMaxDimension);
  layers = keys["num_hidden_layers"].integer(1, kMaxLayers);
  mlp_width = keys["intermediate_size"].integer(1, kMaxDimension);
  norm_eps = static_cast<float>(keys["rms_norm_eps"].number(1e-30, 1));
  tied_embeddings = keys["tie_word_embeddings"].boolean_or(false);
  heads.count = keys["num_attention_heads"].integer(1, kMaxHeads);
  masks.resize(layers);
  routed.resize(layers);
}

ModelInfo DecoderConfig::info() const {
  ModelInfo info = ModelConfig::info();
  if (experts.active > 0) info.expert_sparsity = experts.count / experts.active;
  return info;
}

SplitSizes DecoderConfig::split_sizes() const {
  return {.layers = layers,
          .vocab_size = vocab_size,
          .heads = heads.count,
          .kv_heads = heads.kv_count,
          .mlp_widths = {mlp_width, experts.shared_width},
          .experts = experts.count,
          .expert_width = experts.width};
}

void DecoderConfig::read_grouped_attention(const ConfigKeys& keys, const RopeOptions& options) {
  heads.kv_count = keys.integer_unless_null("num_key_value_heads", heads.count, 1, kMaxHeads);
  if (heads.count % heads.kv_count != 0) {
    keys["num_key_value_heads"].refuse("it must divide num_attention_heads, {}", heads.count);
  }
  const JsonField head_dim = keys["head_dim"];
  heads.dim = head_dim.has_value() ? head_dim.integer(2, kMaxHeadDim) : hidden_size / heads.count;
  if (heads.dim < 2 || heads.dim > kMaxHeadDim) {
    keys["num_attention_heads"].refuse("heads would be {} wide, not 2 to {}", heads.dim, kMaxHeadDim);
  }
  attention_scale = static_cast<float>(1 / std::sqrt(heads.dim));
  const ScaledRope scaled = read_rope(keys, rotated_dimensions(keys, heads.dim), options);
  rope = scaled.rope;
  max_positions = scaled.max_positions;
}

std::vector<bool> DecoderConfig::read_layer_types(const ConfigKeys& keys, std::string_view wanted,
                                                  std::initializer_list<std::string_view> allowed,
                                                  const LayerRule& otherwise) const {
  const JsonField list = keys["layer_types"];
  std::vector<bool> found;
  for (const JsonField& type : list.items()) {
    type.allow_only(allowed);
    found.push_back(type.string() == wanted);
  }
  for (int layer = 0; list.empty() && layer < layers; ++layer) found.push_back(otherwise(layer));
  // Overriding num_hidden_layers leaves a list of another length, which is harmless if it is longer or says nothing.
  if (std::ssize(found) < layers && std::ranges::count(found, true) > 0) {
    list.refuse("expected one entry for each of {} layers", layers);
  }
  found.resize(layers);
  return found;
}

std::vector<bool> DecoderConfig::read_windows(const ConfigKeys& keys, const LayerRule& otherwise) {
  std::vector<bool> sliding = read_layer_types(
      keys, "sliding_attention",
      {"full_attention", "sliding_attention", "indexed_attention", "deepseek_sparse_attention"}, otherwise);
  for (int layer = 0; layer < layers; ++layer) {
    if (sliding[layer]) masks[layer] = read_window_mask(keys);
  }
  return sliding;
}

void DecoderConfig::read_qwen_windows(const ConfigKeys& keys) {
  const bool used = keys["use_sliding_window"].boolean_or(false);
  read_windows(keys, [&](int layer) { return used && layer >= keys["max_window_layers"].integer(0, kMaxLayers); });
  if (!used) masks.assign(layers, {});
}

void DecoderConfig::refuse_windows(const ConfigKeys& keys) {
  read_windows(keys, [](int /*layer*/) { return false; });
  if (std::ranges::max(masks, {}, &Mask::window).window > 0)
    keys["sliding_window"].refuse("this family has no sliding window");
}

Mask DecoderConfig::read_window_mask(const ConfigKeys& keys) const {
  const int window = keys.integer_unless_null("sliding_window", max_positions, 1, kMaxPositions);
  return {window < max_positions ? window : 0};
}

}  // namespace talus::models
