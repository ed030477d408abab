#include "weights/quantization.h"

#include <algorithm>
#include <array>
#include <cctype>

namespace talus {
namespace {

// As --quantization spells them, in the order of PublishedQuantization::Method.
constexpr std::array<std::string_view, 6> kMethodNames = {"not quantised", "fp8",   "compressed-tensors",
                                                          "ascend",        "mxfp4", "modelopt"};

PublishedQuantization::Group parse_group_size(const JsonField& size) {
  const std::vector<JsonField> extents = size.items();
  if (extents.size() != 2) size.refuse("expected rows and columns");
  return {extents[0].integer(1, kMaxDimension), extents[1].integer(1, kMaxDimension)};
}

void parse_fp8(const JsonField& config, PublishedQuantization& quantization) {
  quantization.method = PublishedQuantization::Method::fp8;
  config["fmt"].allow_only({"e4m3", "float8_e4m3fn"});
  config["moe_quant_algo"].allow_only({"MXFP4", "mxfp4"});  // DeepSeek-V4 is also exported with NVFP4 experts
  if (config["weight_block_size"].has_value())
    quantization.groups.push_back(parse_group_size(config["weight_block_size"]));
  if (quantization.groups.empty()) quantization.schemes.push_back({kFp8});
  quantization.left_alone = ModulePatterns(config["ignored_layers"].or_else(config["modules_to_not_convert"]));
}

void parse_compressed_group(const JsonField& group, const JsonField& default_format,
                            PublishedQuantization& quantization) {
  const JsonField weights = group["weights"];
  if (!weights.has_value()) return;
  const JsonField format = group["format"].or_else(default_format);
  format.allow_only({"int-quantized", "float-quantized", "naive-quantized", "pack-quantized"});
  const bool packed = format.has_value() && format.string() == "pack-quantized";
  weights["num_bits"].allow_only({packed ? "4" : "8"});
  if (packed) weights["type"].allow_only({"int"});
  weights["symmetric"].allow_only({"true"});
  // "group" and "dynamic" scatter each group's columns by g_idx.
  weights["actorder"].allow_only({"false", "weight", "static"});
  weights["strategy"].allow_only({"tensor", "channel", "group", "block"});
  const size_t earlier_groups = quantization.groups.size();
  if (weights["block_structure"].has_value())
    quantization.groups.push_back(parse_group_size(weights["block_structure"]));
  const int group_size = weights["group_size"].has_value() ? weights["group_size"].integer(-1, kMaxDimension) : 0;
  if (group_size > 0) quantization.groups.push_back({1, group_size});

  const bool floating = weights["type"].is_string() && weights["type"].string() == "float";
  PublishedQuantization::Scheme scheme{packed ? kInt4 : floating ? kFp8 : kInt8};
  if (quantization.groups.size() > earlier_groups) {
    scheme.format = scheme.format.in_groups(quantization.groups.back().rows, quantization.groups.back().cols);
  }
  // A target may also be a class of module.
  const ModulePatterns targets(group["targets"]);
  if (!group["targets"].empty() && !targets.contains("Linear")) scheme.targets = targets;
  quantization.schemes.push_back(std::move(scheme));
}

void parse_compressed_tensors(const JsonField& config, PublishedQuantization& quantization) {
  quantization.method = PublishedQuantization::Method::compressed_tensors;
  quantization.left_alone = ModulePatterns(config["ignore"]);
  config["sparsity_config"]["format"].allow_only({"dense"});
  if (!config["transform_config"].empty()) config["transform_config"].refuse("talus applies no transforms");
  for (const auto& [name, group] : config["config_groups"].members()) {
    parse_compressed_group(group, config["format"], quantization);
  }
}

void parse_modelslim(const JsonField& description, PublishedQuantization& quantization) {
  quantization.method = PublishedQuantization::Method::modelslim;
  description["is_rot_used"].allow_only({"false"});
  for (const auto& [name, scheme] : description.members()) {
    if (!name.ends_with(".weight")) continue;
    scheme.allow_only({"FLOAT", "W8A8", "W8A8_DYNAMIC"});
    if (scheme.string() == "FLOAT") continue;
    quantization.modelslim_weights[name] = scheme.string() == "W8A8" ? PublishedQuantization::Activations::fixed_scale
                                                                     : PublishedQuantization::Activations::per_token;
  }
}

// NVIDIA's Model Optimizer. Its FP8 has the tensors of any other FP8 checkpoint with a scale for each matrix or row.
void parse_modelopt(const JsonField& given, PublishedQuantization& quantization) {
  const JsonField config = given["quantization"].or_else(given);
  const JsonField algorithm = config["quant_algo"];
  if (!algorithm.has_value()) return;  // only the KV cache was calibrated
  std::string name = algorithm.string();
  std::ranges::transform(name, name.begin(), [](unsigned char letter) { return std::toupper(letter); });
  quantization.method = PublishedQuantization::Method::modelopt;
  quantization.left_alone = ModulePatterns(config["exclude_modules"].or_else(config["ignore"]));
  if (name == "FP8" || name == "FP8_PER_CHANNEL_PER_TOKEN") return quantization.schemes.push_back({kFp8});
  try {
    algorithm.refuse("talus loads only FP8 and FP8_PER_CHANNEL_PER_TOKEN");
  } catch (const Error& refusal) {
    if (name.find("NVFP4") == std::string::npos) throw;
    quantization.unreadable = refusal.what();
  }
  // NVFP4 has a one-byte scale for every 16 weights, which takes as much room as a float32 for every 64.
  quantization.schemes.push_back({kInt4.in_groups(1, 64)});
}

// Publishers keep these exact, often without saying so.
bool is_never_quantized(std::string_view module) {
  return std::ranges::any_of(std::array{"embed_tokens", "embed", "head", ".gate", "router", "weights_proj", "eh_proj"},
                             [module](std::string_view ending) { return module.ends_with(ending); });
}

}  // namespace

std::optional<WeightFormat> PublishedQuantization::expected_format(const std::string& module, int cols) const {
  if (modelslim_weights.contains(module + ".weight")) return kInt8.in_groups(1, cols);
  if (is_never_quantized(module) || left_alone.contains(module)) return std::nullopt;
  std::optional<WeightFormat> format;
  for (const Scheme& scheme : schemes) {
    if (scheme.targets ? scheme.targets->contains(module) : !format) format = scheme.format;
  }
  return format && !format->quantized() ? format->in_groups(1, cols) : format;
}

PublishedQuantization read_quantization(const std::filesystem::path& folder, const ConfigKeys& keys,
                                        const std::string& expected) {
  PublishedQuantization quantization;
  const JsonField config = keys["quantization_config"].or_else(keys["compression_config"]);
  const JsonField method = config["quant_method"];
  const std::filesystem::path description = folder / kModelSlimDescription;
  // The description comes first: a quantization_config beside it does not say which module has which scheme.
  if (expected == "ascend" || std::filesystem::exists(description)) {
    parse_modelslim(JsonField::read(description), quantization);
  } else if (config.empty()) {
    if (exists(folder / kModelOptConfig)) parse_modelopt(JsonField::read(folder / kModelOptConfig), quantization);
  } else if (method.is_string() ? method.string().starts_with("modelopt") : config["quant_algo"].written()) {
    parse_modelopt(config, quantization);
  } else {
    method.allow_only({"fp8", "compressed-tensors", "mxfp4", "modelopt"});
    if (method.string() == "mxfp4") {
      quantization.method = PublishedQuantization::Method::mxfp4;
    } else {
      (method.string() == "fp8" ? parse_fp8 : parse_compressed_tensors)(config, quantization);
    }
  }
  if (quantization.method == PublishedQuantization::Method::fp8) {
    const JsonField experts = config["expert_dtype"].or_else(keys["expert_dtype"]);
    experts.allow_only({"fp4", "fp8"});
    quantization.fp4_experts = experts.has_value() && experts.string() == "fp4";
  }
  const std::string_view found = kMethodNames.at(static_cast<size_t>(quantization.method));
  if (!expected.empty() && expected != found) {
    fail("--quantization is {}, but by its quantization_config {} is {}", quoted_text(expected), folder.string(),
         found);
  }
  return quantization;
}

}  // namespace talus
