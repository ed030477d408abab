#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace talus {

// The length of the character that a valid text's byte `lead` begins.
inline size_t character_length(char lead) {
  const auto byte = static_cast<unsigned char>(lead);
  return byte < 0x80 ? 1 : byte < 0xE0 ? 2 : byte < 0xF0 ? 3 : 4;
}

// These three take valid text that is not empty.
inline std::string_view first_character(std::string_view text) { return text.substr(0, character_length(text[0])); }
std::string_view last_character(std::string_view text);
int32_t first_code_point(std::string_view text);

bool is_valid_utf8(std::string_view text);

inline std::string_view without_byte_order_mark(std::string_view text) {
  constexpr std::string_view kMark = "\xEF\xBB\xBF";
  return text.substr(text.starts_with(kMark) ? kMark.size() : 0);
}

// Removes the front of `bytes` and returns it as valid text, with one U+FFFD for each maximal invalid sequence.
// An unfinished last character stays in `bytes`, unless they are `complete`.
std::string take_utf8(std::string& bytes, bool complete);

}  // namespace talus
