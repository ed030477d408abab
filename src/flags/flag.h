#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <limits>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/blockers.h"
#include "base/json_field.h"

namespace talus {

constexpr int kLargestFlagInteger = std::numeric_limits<int>::max();
constexpr double kLongestTimeout = 1e7;  // seconds

// The words given for each flag, by its name without the dashes. A toggle's word is "true" or "false".
using FlagValues = std::map<std::string, std::vector<std::string>, std::less<>>;

enum class FlagKind {
  toggle,  // --name or --no-name
  value,
  list,  // one or more words
  json,  // also takes --name.key value
};

struct FlagSpec {
  std::string_view name;
  FlagKind kind = FlagKind::value;
  std::string_view help;
  std::string_view alias;  // vLLM's short spelling, such as "-tp"
};

// One flag's words, read as a type. A bad value is an Error that names the flag and what it takes.
class FlagValue {
 public:
  FlagValue(std::string_view name, const std::vector<std::string>& words) : name_(name), words_(&words) {}

  std::string flag() const { return "--" + std::string(name_); }
  const std::vector<std::string>& words() const { return *words_; }
  const std::string& text() const { return words_->back(); }

  bool enabled() const;
  // As in vLLM, "8k" is 8,000 and "8K" is 8,192.
  int integer(int least, int most = kLargestFlagInteger) const;
  // From every word, each of which may hold several between commas.
  std::vector<int> integers(int least) const;
  uint64_t unsigned64() const;
  double number(double least, double most) const;
  JsonField object() const { return JsonField::parse(text(), flag()); }

  template <class T>
  T choice(std::initializer_list<std::pair<std::string_view, T>> choices) const {
    std::string valid;
    for (const auto& [word, meaning] : choices) {
      if (word == text()) return meaning;
      valid.append(valid.empty() ? "one of " : ", ").append(word);
    }
    refuse(valid);
  }

  [[noreturn]] void refuse(std::string_view expected) const;

 private:
  std::string_view name_;
  const std::vector<std::string>* words_;
};

template <class Config>
struct Flag {
  FlagSpec spec;
  void (*apply)(Config&, const FlagValue&);
};

// In the table's order, so a later flag overrides an earlier one and may read it. One Error names every bad value.
template <class Config>
void apply_flags(std::span<const Flag<Config>> flags, const FlagValues& values, Config& config) {
  Blockers blockers;
  for (const Flag<Config>& flag : flags) {
    const auto given = values.find(flag.spec.name);
    if (given != values.end()) blockers.check([&] { flag.apply(config, {flag.spec.name, given->second}); });
  }
  blockers.refuse_any();
}

template <class Entry>
std::vector<FlagSpec> specs_of(std::span<const Entry> entries) {
  std::vector<FlagSpec> specs;
  for (const Entry& entry : entries) specs.push_back(entry.spec);
  return specs;
}

// Warns of each key of `object` that is not among `known`.
void warn_of_unused_keys(const JsonField& object, std::string_view origin,
                         std::initializer_list<std::string_view> known);

}  // namespace talus
