#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "base/json_field.h"
#include "checkpoint/model_config.h"

namespace talus {

// The three places that a model's settings come from, strongest first.
struct ConfigKeys {
  JsonField overrides;
  JsonField stored;
  JsonField defaults = JsonField::parse("{}", "");

  // What the user or the publisher wrote, null included.
  JsonField given(std::string_view key) const { return overrides[key].written() ? overrides[key] : stored[key]; }

  // The given value, else the default. Without either, errors about the field name config.json.
  JsonField operator[](std::string_view key) const { return given(key).or_else(defaults[key]).or_else(given(key)); }
};

constexpr int kMaxDimension = 1 << 20;
constexpr int kMaxPositions = 1 << 30;

ConfigKeys read_config_keys(const std::filesystem::path& folder, const std::string& hf_overrides);

ModelConfig parse_model_config(ConfigKeys keys);

// Fills `rope`, `max_positions` and `attention_scale`, given the attention's dimensions.
void parse_rope(const ConfigKeys& keys, ModelConfig& config);

// Fills `roles` and `roles_key`.
void parse_index_sharing(const ConfigKeys& keys, int layers, IndexerConfig& indexer);

GenerationConfig read_generation_config(const std::filesystem::path& folder, const ConfigKeys& keys, int vocab_size);

}  // namespace talus
