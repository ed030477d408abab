#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "base/json_field.h"

namespace talus {

constexpr int kMaxDimension = 1 << 20;

// The keys of a JSON object, and those of the object around it for the ones that it does not write.
struct NestedKeys {
  JsonField inner;
  JsonField outer = inner;

  JsonField operator[](std::string_view key) const {
    return inner[key].written() || !outer[key].written() ? inner[key] : outer[key];
  }
};

// The three places that a model's settings come from, strongest first.
struct ConfigKeys {
  NestedKeys overrides;  // --hf-overrides
  NestedKeys stored;     // config.json
  JsonField defaults = JsonField::parse("{}", "");

  static ConfigKeys read(const std::filesystem::path& folder, const std::string& hf_overrides);

  // The language model's keys, which are under text_config if there is one.
  ConfigKeys text_model() const;

  // What the user or the publisher wrote, null included.
  JsonField given(std::string_view key) const { return overrides[key].written() ? overrides[key] : stored[key]; }
  // The given value, else the default. Without either, errors about the field name config.json.
  JsonField operator[](std::string_view key) const { return given(key).or_else(defaults[key]).or_else(given(key)); }
  // For keys that null switches off, where leaving them out gives the default.
  int integer_unless_null(std::string_view key, int if_null, int min, int max) const;
};

}  // namespace talus
