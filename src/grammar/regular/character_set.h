#pragma once

#include <initializer_list>
#include <string_view>
#include <utility>
#include <vector>

namespace talus {

constexpr char32_t kLastCodePoint = 0x10FFFF;

// A set of Unicode code points.
class CharacterSet {
 public:
  using Range = std::pair<char32_t, char32_t>;  // the first and the last

  CharacterSet() = default;
  explicit CharacterSet(std::vector<Range> ranges);
  static CharacterSet between(char32_t first, char32_t last) { return CharacterSet({Range{first, last}}); }
  static CharacterSet of(std::u32string_view characters);
  static CharacterSet all() { return between(0, kLastCodePoint); }
  // The characters of \p{name}. Throws Error for an unknown name.
  static CharacterSet with_property(std::string_view name);

  // In order, with gaps between them.
  const std::vector<Range>& ranges() const { return ranges_; }
  bool empty() const { return ranges_.empty(); }
  bool contains(char32_t character) const;

  CharacterSet operator|(const CharacterSet& other) const;
  CharacterSet operator&(const CharacterSet& other) const { return ~(~*this | ~other); }
  CharacterSet operator~() const;
  auto operator<=>(const CharacterSet&) const = default;

 private:
  std::vector<Range> ranges_;
};

}  // namespace talus
