#include "base/utf8.h"

#include <utf8proc.h>

namespace talus {
namespace {

struct Utf8Sequence {
  size_t length;
  enum { kValid, kInvalid, kUnfinished } state;
};

// Follows table 3-7 of the Unicode standard. utf8proc does not tell an unfinished character from an invalid one.
Utf8Sequence first_sequence(std::string_view bytes) {
  const auto lead = static_cast<unsigned char>(bytes[0]);
  if (lead < 0x80) return {1, Utf8Sequence::kValid};
  if (lead < 0xC2 || lead > 0xF4) return {1, Utf8Sequence::kInvalid};
  int lowest = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  int highest = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  const size_t length = character_length(bytes[0]);
  for (size_t i = 1; i < length; ++i) {
    if (i == bytes.size()) return {i, Utf8Sequence::kUnfinished};
    const auto byte = static_cast<unsigned char>(bytes[i]);
    if (byte < lowest || byte > highest) return {i, Utf8Sequence::kInvalid};
    lowest = 0x80;
    highest = 0xBF;
  }
  return {length, Utf8Sequence::kValid};
}

}  // namespace

std::string_view last_character(std::string_view text) {
  size_t start = text.size() - 1;
  while ((text[start] & 0xC0) == 0x80) --start;
  return text.substr(start);
}

int32_t first_code_point(std::string_view text) {
  int32_t point = 0;
  utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text), &point);
  return point;
}

bool is_valid_utf8(std::string_view text) {
  while (!text.empty()) {
    const Utf8Sequence sequence = first_sequence(text);
    if (sequence.state != Utf8Sequence::kValid) return false;
    text.remove_prefix(sequence.length);
  }
  return true;
}

std::string take_utf8(std::string& bytes, bool complete) {
  std::string text;
  std::string_view rest = bytes;
  while (!rest.empty()) {
    const Utf8Sequence sequence = first_sequence(rest);
    if (sequence.state == Utf8Sequence::kUnfinished && !complete) break;
    text += sequence.state == Utf8Sequence::kValid ? rest.substr(0, sequence.length) : "\uFFFD";
    rest.remove_prefix(sequence.length);
  }
  bytes.erase(0, bytes.size() - rest.size());
  return text;
}

}  // namespace talus
