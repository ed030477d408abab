#include "flags/flag.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <optional>
#include <sstream>

#include "base/log.h"

namespace talus {
namespace {

template <class T>
std::optional<T> parse_whole(std::string_view text) {
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(value) : std::nullopt;
}

std::optional<double> parse_count(std::string_view text) {
  static const std::map<char, double> multipliers = {{'k', 1e3}, {'K', 0x1p10}, {'m', 1e6}, {'M', 0x1p20}};
  const auto multiplier = text.empty() ? multipliers.end() : multipliers.find(text.back());
  if (multiplier == multipliers.end()) return parse_whole<int64_t>(text);
  const auto number = parse_whole<double>(text.substr(0, text.size() - 1));
  return number ? std::optional(std::round(*number * multiplier->second)) : std::nullopt;
}

}  // namespace

bool FlagValue::enabled() const { return choice<bool>({{"true", true}, {"false", false}}); }

int FlagValue::integer(int least, int most) const {
  const auto count = parse_count(text());
  if (count && *count >= least && *count <= most) return static_cast<int>(*count);
  refuse(fmt::format("an integer from {} to {}", least, most));
}

std::vector<int> FlagValue::integers(int least) const {
  std::vector<int> numbers;
  for (const std::string& word : *words_) {
    std::istringstream parts(word + ",");
    for (std::vector<std::string> part(1); std::getline(parts, part[0], ',');) {
      numbers.push_back(FlagValue(name_, part).integer(least));
    }
  }
  return numbers;
}

uint64_t FlagValue::unsigned64() const {
  if (const auto number = parse_whole<uint64_t>(text())) return *number;
  refuse("an integer from 0 to 2^64 - 1");
}

double FlagValue::number(double least, double most) const {
  const auto parsed = parse_whole<double>(text());
  if (parsed && *parsed >= least && *parsed <= most) return *parsed;
  refuse(fmt::format("a number from {} to {}", least, most));
}

void FlagValue::refuse(std::string_view expected) const {
  fail("{} is {}; it must be {}", flag(), quoted_text(text()), expected);
}

void warn_of_unused_keys(const JsonField& object, std::string_view origin,
                         std::initializer_list<std::string_view> known) {
  for (const auto& [key, value] : object.members()) {
    if (value.has_value() && std::ranges::count(known, key) == 0) {
      log_warning("{}: {} has no meaning in talus and is ignored", origin, quoted_text(key));
    }
  }
}

}  // namespace talus
