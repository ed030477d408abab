#pragma once

#include <string_view>

#include "weights/config_keys.h"

namespace talus {

struct Architecture {
  std::string_view name;
  std::string_view model_type;
  Family family;
  std::string_view defaults;  // members of a JSON object: where transformers' config class differs from Llama's

  // Every key's value in transformers when config.json leaves it out.
  JsonField all_defaults() const;
};

// By `architectures`, or by `model_type` if that lists none.
const Architecture& find_architecture(const ConfigKeys& keys);

}  // namespace talus
