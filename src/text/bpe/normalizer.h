#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "text/bpe/settings.h"

namespace talus::bpe {

// Rewrites text before it is split.
class Normalizer {
 public:
  explicit Normalizer(const JsonField& spec);

  std::string apply(std::string_view text) const;

 private:
  std::vector<std::function<std::string(std::string_view)>> steps_;
};

// `from` is not empty.
std::string replace_all(std::string_view text, std::string_view from, std::string_view to);

}  // namespace talus::bpe
