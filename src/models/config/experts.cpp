#include "models/config/experts.h"

#include "models/config/limits.h"

namespace talus::models {

nn::ExpertsConfig read_expert_sizes(const ConfigKeys& keys, std::string_view count_key, std::string_view width_key) {
  nn::ExpertsConfig experts;
  experts.count =
      keys[count_key].or_else(keys["num_experts"]).or_else(keys["num_local_experts"]).integer(1, kMaxExperts);
  experts.active = keys["num_experts_per_tok"].integer(1, experts.count);
  experts.width = keys[width_key].integer(1, kMaxDimension);
  return experts;
}

std::vector<bool> read_qwen_routed_layers(const ConfigKeys& keys, int layers) {
  std::vector<bool> routed(layers);
  const int step = keys["decoder_sparse_step"].integer(1, kMaxLayers);
  for (int layer = step - 1; layer < layers; layer += step) routed[layer] = true;
  for (const JsonField& item : keys["mlp_only_layers"].items()) {
    if (const int layer = item.integer(0, kMaxLayers); layer < layers) routed[layer] = false;
  }
  return routed;
}

}  // namespace talus::models
