#include "weights/module_patterns.h"

#include <fnmatch.h>
#include <regex.h>

#include <algorithm>

namespace talus {

// Patterns only size a model, since its tensors' types decide how it is read. So one that POSIX cannot compile is no
// error, and matches nothing.
struct ModulePatterns::Regex {
  explicit Regex(std::string python) {
    for (const auto& [from, to] : {std::pair<std::string_view, std::string_view>(R"(\d)", "[0-9]"), {"(?:", "("}}) {
      for (size_t at = 0; (at = python.find(from, at)) != std::string::npos;) python.replace(at, from.size(), to);
    }
    valid = regcomp(&compiled, ("^(" + python + ")").c_str(), REG_EXTENDED | REG_NOSUB) == 0;
  }
  ~Regex() {
    if (valid) regfree(&compiled);
  }
  Regex(const Regex&) = delete;
  Regex& operator=(const Regex&) = delete;

  bool matches(const std::string& text) const { return valid && regexec(&compiled, text.c_str(), 0, nullptr, 0) == 0; }

  regex_t compiled{};
  bool valid;
};

ModulePatterns::ModulePatterns(const JsonField& list) {
  if (!list.is_array()) return;
  for (const JsonField& item : list.items()) {
    const std::string& entry = item.string();
    if (entry.starts_with("re:")) {
      regexes_.push_back(std::make_shared<const Regex>(entry.substr(3)));
    } else if (entry.find('*') != std::string::npos) {
      wildcards_.push_back(entry);
    } else {
      names_.push_back(fmt::format(".{}.", entry));
    }
  }
}

bool ModulePatterns::contains(const std::string& module) const {
  const std::string dotted = fmt::format(".{}.", module);
  const auto is_part = [&](const std::string& name) { return dotted.find(name) != std::string::npos; };
  const auto fits = [&](const std::string& wildcard) {
    return fnmatch(wildcard.c_str(), module.c_str(), 0) == 0 ||
           fnmatch((wildcard + ".*").c_str(), module.c_str(), 0) == 0;
  };
  return std::ranges::any_of(names_, is_part) || std::ranges::any_of(wildcards_, fits) ||
         std::ranges::any_of(regexes_, [&](const auto& regex) { return regex->matches(module); });
}

}  // namespace talus
