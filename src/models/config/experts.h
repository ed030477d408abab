#pragma once

#include "nn/experts.h"
#include "weights/config_keys.h"

namespace talus::models {

// The count, the number chosen for a token, and the width.
nn::ExpertsConfig read_expert_sizes(const ConfigKeys& keys, std::string_view count_key, std::string_view width_key);

// For each layer, whether it has experts by Qwen's `decoder_sparse_step` and `mlp_only_layers`.
std::vector<bool> read_qwen_routed_layers(const ConfigKeys& keys, int layers);

}  // namespace talus::models
