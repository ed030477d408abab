#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "device/weight_format.h"
#include "weights/config_keys.h"
#include "weights/module_patterns.h"

namespace talus {

inline constexpr std::string_view kModelSlimDescription = "quant_model_description.json";
inline constexpr std::string_view kModelOptConfig = "hf_quant_config.json";

// How a publisher quantised the checkpoint. Which modules it left alone shows in their tensors' types.
struct PublishedQuantization {
  enum class Method { none, fp8, compressed_tensors, modelslim, mxfp4, modelopt };
  enum class Activations { fixed_scale, per_token };

  // The weights that share one scale.
  struct Group {
    int rows = 1;
    int cols = 1;
  };

  // What the config says of the modules that it quantised.
  struct Scheme {
    WeightFormat format;                    // without groups, each row has a scale
    std::optional<ModulePatterns> targets;  // without them, every projection
  };

  Method method = Method::none;
  bool fp4_experts = false;   // beside FP8: the routed experts are MXFP4, as in DeepSeek-V4
  std::vector<Group> groups;  // other than a whole row or a whole matrix
  std::unordered_map<std::string, Activations> modelslim_weights;  // by tensor name
  std::vector<Scheme> schemes;
  ModulePatterns left_alone;
  std::string unreadable;  // why talus can only calculate with these weights; empty if it can also load them

  // The format that the config leads one to expect of a module with `cols` inputs, or nothing if it is not quantised.
  std::optional<WeightFormat> expected_format(const std::string& module, int cols) const;
};

// Refuses every scheme that talus cannot honour. `expected` is the user's --quantization, or empty.
PublishedQuantization read_quantization(const std::filesystem::path& folder, const ConfigKeys& keys,
                                        const std::string& expected);

}  // namespace talus
