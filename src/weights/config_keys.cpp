#include "weights/config_keys.h"

namespace talus {

ConfigKeys ConfigKeys::read(const std::filesystem::path& folder, const std::string& hf_overrides) {
  return {.overrides = {JsonField::parse(hf_overrides.empty() ? "{}" : hf_overrides, "--hf-overrides")},
          .stored = {JsonField::read(folder / "config.json")}};
}

ConfigKeys ConfigKeys::text_model() const {
  if (!stored["text_config"].has_value()) return *this;
  return {{overrides["text_config"], overrides.inner}, {stored["text_config"], stored.inner}, defaults};
}

int ConfigKeys::integer_unless_null(std::string_view key, int if_null, int min, int max) const {
  const JsonField field = given(key).written() ? given(key) : defaults[key];
  return field.has_value() ? field.integer(min, max) : if_null;
}

}  // namespace talus
