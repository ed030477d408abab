#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "base/json_field.h"

namespace talus {

constexpr int kMaxDimension = 1 << 20;

// The places that a model's settings come from, strongest first.
struct ConfigKeys {
  JsonField overrides;  // --hf-overrides
  JsonField stored;     // config.json
  // Where the two above are the text_config of a model with several parts, the objects around them.
  JsonField outer_overrides = JsonField::parse("{}", "");
  JsonField outer_stored = outer_overrides;
  JsonField defaults = outer_overrides;

  static ConfigKeys read(const std::filesystem::path& folder, const std::string& hf_overrides);

  // The language model's keys, which are under text_config if there is one.
  ConfigKeys text_model() const;

  // What the user or the publisher wrote, null included.
  JsonField given(std::string_view key) const;
  // The given value, else the default. Without either, errors about the field name config.json.
  JsonField operator[](std::string_view key) const { return given(key).or_else(defaults[key]).or_else(given(key)); }
  // For keys that null switches off, where leaving them out gives the default.
  int integer_unless_null(std::string_view key, int if_null, int min, int max) const;
};

}  // namespace talus
