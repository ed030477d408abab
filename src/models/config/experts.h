#pragma once

#include "nn/experts.h"
#include "weights/config_keys.h"

namespace talus::models {

// The count, the number chosen for a token, and the width.
nn::ExpertsConfig read_expert_sizes(const ConfigKeys& keys, std::string_view count_key, std::string_view width_key);

}  // namespace talus::models
