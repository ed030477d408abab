#include "grammar/regular/character_set.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <utf8proc.h>

#include <algorithm>
#include <memory>
#include <string>

#include "base/error.h"
#include "base/utf8.h"

namespace talus {
namespace {

std::string every_character() {
  std::string text;
  for (char32_t character = 0; character <= kLastCodePoint; character = character == 0xD7FF ? 0xE000 : character + 1) {
    uint8_t bytes[4];
    text.append(bytes, bytes + utf8proc_encode_char(static_cast<int32_t>(character), bytes));
  }
  return text;
}

// PCRE2 knows the general categories only by their short names.
std::string_view short_property_name(std::string_view name) {
  constexpr std::pair<std::string_view, std::string_view> kLongNames[] = {
      {"Letter", "L"}, {"Uppercase_Letter", "Lu"}, {"Lowercase_Letter", "Ll"}, {"Mark", "M"},   {"Number", "N"},
      {"digit", "Nd"}, {"Decimal_Number", "Nd"},   {"Punctuation", "P"},       {"Symbol", "S"}, {"Separator", "Z"}};
  if (name.starts_with("General_Category=") || name.starts_with("gc=")) name.remove_prefix(name.find('=') + 1);
  for (const auto& [long_name, short_name] : kLongNames) {
    if (name == long_name) return short_name;
  }
  return name;
}

}  // namespace

CharacterSet::CharacterSet(std::vector<Range> ranges) {
  std::ranges::sort(ranges);
  for (const auto& [first, last] : ranges) {
    if (ranges_.empty() || first > ranges_.back().second + 1) ranges_.emplace_back(first, last);
    ranges_.back().second = std::max(ranges_.back().second, last);
  }
}

CharacterSet CharacterSet::of(std::u32string_view characters) {
  std::vector<Range> ranges;
  for (const char32_t character : characters) ranges.emplace_back(character, character);
  return CharacterSet(std::move(ranges));
}

// PCRE2 cannot list a property's characters, so this searches a text of all characters for runs of them.
CharacterSet CharacterSet::with_property(std::string_view name) {
  const std::string run = fmt::format("\\p{{{}}}++", short_property_name(name));
  int error = 0;
  size_t offset = 0;
  const std::unique_ptr<pcre2_code, decltype(&pcre2_code_free)> code(
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(run.data()), run.size(), PCRE2_UTF, &error, &offset, nullptr),
      pcre2_code_free);
  if (!code) fail("the Unicode property '{:.40}' is not known", name);
  const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match(pcre2_match_data_create(1, nullptr),
                                                                                  pcre2_match_data_free);
  static const std::string text = every_character();
  std::vector<Range> ranges;
  for (size_t start = 0; pcre2_match(code.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), start,
                                     PCRE2_NO_UTF_CHECK, match.get(), nullptr) > 0;) {
    const size_t* ends = pcre2_get_ovector_pointer(match.get());
    const std::string_view found = std::string_view(text).substr(ends[0], ends[1] - ends[0]);
    ranges.emplace_back(first_code_point(found), first_code_point(last_character(found)));
    start = ends[1];
  }
  return CharacterSet(std::move(ranges));
}

bool CharacterSet::contains(char32_t character) const {
  const auto range = std::ranges::lower_bound(ranges_, character, {}, &Range::second);
  return range != ranges_.end() && range->first <= character;
}

CharacterSet CharacterSet::operator|(const CharacterSet& other) const {
  std::vector<Range> both = ranges_;
  both.insert(both.end(), other.ranges_.begin(), other.ranges_.end());
  return CharacterSet(std::move(both));
}

CharacterSet CharacterSet::operator~() const {
  CharacterSet rest;
  char32_t next = 0;
  for (const auto& [first, last] : ranges_) {
    if (first > next) rest.ranges_.emplace_back(next, first - 1);
    next = last + 1;
  }
  if (next <= kLastCodePoint) rest.ranges_.emplace_back(next, kLastCodePoint);
  return rest;
}

}  // namespace talus
