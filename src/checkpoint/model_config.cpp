#include "checkpoint/model_config.h"

#include "checkpoint/architectures.h"
#include "weights/config_keys.h"

namespace talus {
namespace {

constexpr int kMaxLayers = 1024;
constexpr int kMaxHeads = 1024;
constexpr int kMaxHeadDim = 4096;
constexpr int kMaxExperts = 4096;
constexpr int kMaxVocabulary = 1 << 22;

bool has_indexer(Family family) { return family == Family::deepseek_v32 || family == Family::glm_moe_dsa; }

// Null switches these keys off, where leaving them out gives the default.
int integer_unless_null(const ConfigKeys& keys, std::string_view key, int if_null, int min, int max) {
  const JsonField field = keys.given(key).written() ? keys.given(key) : keys.defaults[key];
  return field.has_value() ? field.integer(min, max) : if_null;
}

Encoding parse_dtype(const ConfigKeys& keys) {
  const JsonField dtype = keys.overrides["torch_dtype"].or_else(keys["dtype"]).or_else(keys["torch_dtype"]);
  dtype.allow_only({"bfloat16", "float16", "float32"});
  if (!dtype.has_value() || dtype.string() == "float32") return Encoding::f32;
  return dtype.string() == "float16" ? Encoding::f16 : Encoding::bf16;
}

void parse_grouped_attention(const ConfigKeys& keys, ModelConfig& config) {
  config.kv_heads = integer_unless_null(keys, "num_key_value_heads", config.heads, 1, kMaxHeads);
  if (config.heads % config.kv_heads != 0) {
    keys["num_key_value_heads"].refuse("it must divide num_attention_heads, {}", config.heads);
  }
  const JsonField head_dim = keys["head_dim"];
  config.head_dim = head_dim.has_value() ? head_dim.integer(2, kMaxHeadDim) : config.hidden_size / config.heads;
  if (config.head_dim < 2 || config.head_dim > kMaxHeadDim) {
    keys["num_attention_heads"].refuse("heads would be {} wide, not 2 to {}", config.head_dim, kMaxHeadDim);
  }
}

void parse_latent_attention(const ConfigKeys& keys, ModelConfig& config) {
  const LatentConfig& latent = config.latent.emplace(LatentConfig{
      .query_rank = integer_unless_null(keys, "q_lora_rank", 0, 0, kMaxDimension),
      .kv_rank = keys["kv_lora_rank"].integer(1, kMaxHeadDim),
      .nope_dim = keys["qk_nope_head_dim"].integer(1, kMaxHeadDim),
      .rope_dim = keys["qk_rope_head_dim"].integer(2, kMaxHeadDim),
      .value_dim = keys["v_head_dim"].integer(1, kMaxHeadDim),
  });
  config.kv_heads = config.heads;
  config.head_dim = latent.nope_dim + latent.rope_dim;
  config.rope.interleaved = keys["rope_interleave"].boolean_or(true);
  if (!has_indexer(config.family)) return;

  if (latent.query_rank == 0) keys.given("q_lora_rank").refuse("the indexer needs a query rank");
  IndexerConfig& indexer = config.indexer.emplace();
  indexer.heads = keys["index_n_heads"].integer(1, kMaxHeads);
  indexer.head_dim = keys["index_head_dim"].integer(latent.rope_dim, kMaxHeadDim);
  indexer.top_k = keys["index_topk"].integer(1, kMaxDimension);
  indexer.rope_interleaved = keys["indexer_rope_interleave"].boolean();
  indexer.share_for_mtp_iteration = keys["index_share_for_mtp_iteration"].boolean_or(false);
  parse_index_sharing(keys, config.layers, indexer);
}

ExpertsConfig parse_expert_sizes(const ConfigKeys& keys, std::string_view count_key, std::string_view width_key) {
  ExpertsConfig experts;
  experts.count =
      keys[count_key].or_else(keys["num_experts"]).or_else(keys["num_local_experts"]).integer(1, kMaxExperts);
  experts.active = keys["num_experts_per_tok"].integer(1, experts.count);
  experts.width = keys[width_key].integer(1, kMaxDimension);
  return experts;
}

ExpertsConfig parse_qwen_experts(const ConfigKeys& keys, int layers) {
  ExpertsConfig experts = parse_expert_sizes(keys, "num_experts", "moe_intermediate_size");
  experts.normalize = keys["norm_topk_prob"].boolean_or(false);
  const int step = keys["decoder_sparse_step"].integer(1, kMaxLayers);
  for (int layer = 0; layer < layers; ++layer) experts.routed_layers.push_back((layer + 1) % step == 0);
  for (const JsonField& item : keys["mlp_only_layers"].items()) {
    if (const int layer = item.integer(0, kMaxLayers); layer < layers) experts.routed_layers[layer] = false;
  }
  return experts;
}

ExpertsConfig parse_minimax_experts(const ConfigKeys& keys, int layers) {
  keys["scoring_func"].allow_only({"sigmoid"});
  keys["use_routing_bias"].allow_only({"true"});
  keys["shared_intermediate_size"].allow_only({"0"});
  ExpertsConfig experts = parse_expert_sizes(keys, "num_experts", "intermediate_size");
  experts.score = RouterScore::sigmoid;
  experts.correction_bias = experts.normalize = true;
  experts.routed_layers.assign(layers, true);
  return experts;
}

std::vector<bool> parse_routed_layers(const ConfigKeys& keys, int layers) {
  std::vector<bool> routed;
  const JsonField types = keys["mlp_layer_types"];
  const bool count_overridden = keys.overrides["first_k_dense_replace"].has_value();
  if (types.empty() || (count_overridden && keys.overrides["mlp_layer_types"].empty())) {
    const int dense_layers = keys["first_k_dense_replace"].integer(0, kMaxLayers);
    for (int layer = 0; layer < layers; ++layer) routed.push_back(layer >= dense_layers);
    return routed;
  }
  for (const JsonField& type : types.items()) {
    type.allow_only({"dense", "sparse"});
    routed.push_back(type.string() == "sparse");
  }
  if (std::ssize(routed) != layers) types.refuse("expected one entry for each of {} layers", layers);
  return routed;
}

ExpertsConfig parse_deepseek_experts(const ConfigKeys& keys, int layers) {
  keys["scoring_func"].allow_only({"sigmoid"});
  keys["topk_method"].allow_only({"noaux_tc"});
  keys["moe_layer_freq"].allow_only({"1"});
  ExpertsConfig experts = parse_expert_sizes(keys, "n_routed_experts", "moe_intermediate_size");
  experts.shared_width =
      experts.width * integer_unless_null(keys, "n_shared_experts", 0, 0, kMaxDimension / experts.width);
  experts.score = RouterScore::sigmoid;
  experts.correction_bias = true;
  experts.normalize = keys["norm_topk_prob"].boolean_or(true);
  experts.scale = static_cast<float>(keys["routed_scaling_factor"].number(1e-6, 1e6));
  experts.routed_layers = parse_routed_layers(keys, layers);

  experts.groups = keys["n_group"].integer(1, kMaxExperts);
  const int group_size = experts.count / experts.groups;
  // A group's score is the sum of its best two.
  if (experts.count % experts.groups != 0 || (experts.groups > 1 && group_size < 2)) {
    keys["n_group"].refuse("it must split {} experts into equal groups of two or more", experts.count);
  }
  experts.kept_groups = keys["topk_group"].integer(1, experts.groups);
  if (experts.kept_groups * group_size < experts.active) {
    keys["topk_group"].refuse("those groups hold fewer than num_experts_per_tok, {}", experts.active);
  }
  return experts;
}

// Biases, norms and experts: what sets each family apart from plain attention and a dense MLP.
void parse_family_features(const ConfigKeys& keys, ModelConfig& config) {
  const bool attention_bias = keys["attention_bias"].boolean_or(false);
  switch (config.family) {
    case Family::llama:
      if (config.architecture == "MistralForCausalLM") return;
      config.qkv_bias = config.output_bias = attention_bias;
      config.mlp_bias = keys["mlp_bias"].boolean_or(false);
      return;
    case Family::qwen2:
      config.qkv_bias = true;
      return;
    case Family::qwen3_moe:
      config.experts = parse_qwen_experts(keys, config.layers);
      [[fallthrough]];
    case Family::qwen3:
      config.qkv_bias = config.output_bias = attention_bias;
      config.qk_norm = QkNorm::per_head;
      return;
    case Family::minimax_m2:
      keys["use_qk_norm"].allow_only({"true"});
      keys["qk_norm_type"].allow_only({"per_layer"});
      for (const JsonField& type : keys["attn_type_list"].items()) type.allow_only({"1"});
      config.qk_norm = QkNorm::whole_projection;
      config.experts = parse_minimax_experts(keys, config.layers);
      return;
    case Family::glm4_moe:
      config.qkv_bias = attention_bias;
      config.qk_norm = keys["use_qk_norm"].boolean_or(false) ? QkNorm::per_head : QkNorm::none;
      break;
    case Family::deepseek_v3:
    case Family::deepseek_v32:
    case Family::glm_moe_dsa:
      config.qkv_bias = config.output_bias = attention_bias;
      break;
  }
  config.experts = parse_deepseek_experts(keys, config.layers);
  const JsonField mtp_layers = keys["num_nextn_predict_layers"].or_else(keys["num_mtp_layers"]);
  config.mtp_layers = mtp_layers.has_value() ? mtp_layers.integer(0, kMaxLayers) : 0;
}

// A window that covers every position hides nothing.
void refuse_sliding_window(const ConfigKeys& keys, const ModelConfig& config) {
  const int window = integer_unless_null(keys, "sliding_window", kMaxPositions, 0, kMaxPositions);
  const std::vector<JsonField> layer_types = keys["layer_types"].items();
  bool slides = config.architecture == "MistralForCausalLM";
  if (keys["use_sliding_window"].boolean_or(false)) {
    const JsonField first_sliding = keys["max_window_layers"];
    slides |= config.family == Family::qwen3_moe || (layer_types.empty() && first_sliding.has_value() &&
                                                     first_sliding.integer(0, kMaxLayers) < config.layers);
  }
  for (const JsonField& type : layer_types) {
    type.allow_only({"full_attention", "sliding_attention", "indexed_attention", "deepseek_sparse_attention"});
    slides |= type.string() == "sliding_attention";
  }
  if (slides && window < config.max_positions) {
    keys["sliding_window"].refuse(
        "talus has no sliding window, but --hf-overrides '{{\"max_position_embeddings\": {}}}' stays inside it",
        window);
  }
}

}  // namespace

ConfigKeys read_config_keys(const std::filesystem::path& folder, const std::string& hf_overrides) {
  return {.overrides = JsonField::parse(hf_overrides.empty() ? "{}" : hf_overrides, "--hf-overrides"),
          .stored = JsonField::read(folder / "config.json")};
}

ModelConfig parse_model_config(ConfigKeys keys) {
  const Architecture& architecture = find_architecture(keys);
  keys.defaults = architecture.all_defaults();
  keys["hidden_act"].allow_only({"silu", "swish"});
  keys["is_causal"].allow_only({"true"});
  keys["dual_chunk_attention_config"].allow_only({"null"});

  ModelConfig config;
  config.family = architecture.family;
  config.architecture = architecture.name;
  config.stored_encoding = parse_dtype(keys);
  config.vocab_size = keys["vocab_size"].integer(1, kMaxVocabulary);
  config.hidden_size = keys["hidden_size"].integer(1, kMaxDimension);
  config.layers = keys["num_hidden_layers"].integer(1, kMaxLayers);
  config.mlp_width = keys["intermediate_size"].integer(1, kMaxDimension);
  config.norm_eps = static_cast<float>(keys["rms_norm_eps"].number(1e-30, 1));
  config.tied_embeddings = keys["tie_word_embeddings"].boolean_or(false);
  config.heads = keys["num_attention_heads"].integer(1, kMaxHeads);
  if (config.family == Family::deepseek_v3 || has_indexer(config.family)) {
    parse_latent_attention(keys, config);
  } else {
    parse_grouped_attention(keys, config);
  }
  parse_family_features(keys, config);
  parse_rope(keys, config);
  refuse_sliding_window(keys, config);
  return config;
}

}  // namespace talus
