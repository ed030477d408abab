#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/json_field.h"

namespace talus {

// The modules that a quantisation config lists, such as those that it left alone. An entry is a module's name or its
// last parts, a name with shell wildcards, or "re:" and a regular expression for the name's beginning. It also covers
// the modules inside.
class ModulePatterns {
 public:
  ModulePatterns() = default;
  explicit ModulePatterns(const JsonField& list);

  bool contains(const std::string& module) const;

 private:
  struct Regex;

  std::vector<std::string> names_;  // with a dot at each end
  std::vector<std::string> wildcards_;
  std::vector<std::shared_ptr<const Regex>> regexes_;
};

}  // namespace talus
