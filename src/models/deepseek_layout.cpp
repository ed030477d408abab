#include "models/deepseek_layout.h"

#include "models/config/experts.h"

namespace talus::models {
namespace {

nn::ExpertsConfig read_deepseek_experts(const ConfigKeys& keys) {
  keys["scoring_func"].allow_only({"sigmoid"});
  keys["topk_method"].allow_only({"noaux_tc"});
  keys["moe_layer_freq"].allow_only({"1"});
  nn::ExpertsConfig experts = read_expert_sizes(keys, "n_routed_experts", "moe_intermediate_size");
  experts.shared_width =
      experts.width * keys.integer_unless_null("n_shared_experts", 0, 0, kMaxDimension / experts.width);

  Routing& routing = experts.routing;
  routing.score = RouterScore::sigmoid;
  routing.normalize = keys["norm_topk_prob"].boolean_or(true);
  routing.scale = static_cast<float>(keys["routed_scaling_factor"].number(1e-6, 1e6));
  routing.groups = keys["n_group"].integer(1, kMaxExperts);
  const int group_size = experts.count / routing.groups;
  // A group's score is the sum of its best two.
  if (experts.count % routing.groups != 0 || (routing.groups > 1 && group_size < 2)) {
    keys["n_group"].refuse("it must split {} experts into equal groups of two or more", experts.count);
  }
  routing.kept_groups = keys["topk_group"].integer(1, routing.groups);
  if (routing.kept_groups * group_size < experts.active) {
    keys["topk_group"].refuse("those groups hold fewer than num_experts_per_tok, {}", experts.active);
  }
  return experts;
}

std::vector<bool> read_deepseek_routed_layers(const ConfigKeys& keys, int layers) {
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

}  // namespace

void read_deepseek_experts_and_mtp(const ConfigKeys& keys, DecoderConfig& config) {
  config.experts = read_deepseek_experts(keys);
  config.routed = read_deepseek_routed_layers(keys, config.layers);
  const JsonField mtp_layers = keys["num_nextn_predict_layers"].or_else(keys["num_mtp_layers"]);
  config.mtp_layers = mtp_layers.has_value() ? mtp_layers.integer(0, kMaxLayers) : 0;
}

std::unique_ptr<nn::FeedForward> load_deepseek_mlp(const nn::Loader& load, const DecoderConfig& config, int layer) {
  constexpr nn::MlpNames kMlp{"gate_proj", "up_proj", "down_proj"};
  constexpr nn::ExpertNames kExperts{"gate", kMlp, "gate.e_score_correction_bias", "shared_experts"};
  const bool is_mtp = layer == config.layers;
  if (is_mtp || config.routed[layer])
    return std::make_unique<nn::Experts>(load, kExperts, config.hidden_size, config.experts);
  return std::make_unique<nn::GatedMlp>(load, kMlp, config.hidden_size, config.mlp_width, Activation::silu, false,
                                        config.experts.clamp);
}

MtpInput load_deepseek_mtp_input(const nn::Loader& layer, const DecoderConfig& config, const nn::Embedding& embedding) {
  require_mtp_module(layer, "eh_proj");
  const int width = config.hidden_size;
  return {embedding, nn::Norm::rms(layer.at("enorm"), width, config.norm_eps),
          nn::Norm::rms(layer.at("hnorm"), width, config.norm_eps),
          nn::Linear(layer, "mtp_merge", {{"eh_proj", width}}, 2 * width)};
}

}  // namespace talus::models
