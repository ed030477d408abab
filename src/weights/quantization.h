#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "weights/config_keys.h"

namespace talus {

inline constexpr std::string_view kModelSlimDescription = "quant_model_description.json";

// How a publisher quantised the checkpoint. Which modules it left alone shows in their tensors' types.
struct PublishedQuantization {
  enum class Method { none, fp8, compressed_tensors, modelslim, mxfp4 };
  enum class Activations { fixed_scale, per_token };

  // The weights that share one scale.
  struct Group {
    int rows = 1;
    int cols = 1;
  };

  Method method = Method::none;
  bool fp4_experts = false;   // beside FP8: the routed experts are MXFP4, as in DeepSeek-V4
  std::vector<Group> groups;  // other than a whole row or a whole matrix
  std::unordered_map<std::string, Activations> modelslim_weights;  // by tensor name
};

// Refuses every scheme that talus cannot honour. `expected` is the user's --quantization, or empty.
PublishedQuantization read_quantization(const std::filesystem::path& folder, const ConfigKeys& keys,
                                        const std::string& expected);

}  // namespace talus
