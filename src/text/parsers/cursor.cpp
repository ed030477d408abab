#include "text/parsers/cursor.h"

namespace talus::parsers {

void Cursor::feed(std::string_view text, bool is_last) {
  buffer_.erase(0, position_).append(text);
  position_ = 0;
  ended_ = is_last;
}

std::string_view Cursor::read(size_t bytes) {
  const std::string_view piece = unread().substr(0, bytes);
  position_ += piece.size();
  held_ += piece;
  return piece;
}

std::string_view Cursor::read_until(Markers markers) {
  std::string first_bytes;
  for (const std::string_view marker : markers) first_bytes += marker.substr(0, 1);
  const std::string_view text = unread();
  size_t at = text.find_first_of(first_bytes);
  while (at != text.npos && match_at(text.substr(at), markers) == kNoMatch)
    at = text.find_first_of(first_bytes, at + 1);
  return read(at);
}

bool Cursor::read_word(std::string& word, std::string_view stops) {
  word += read(unread().find_first_of(stops));
  return ended_ || !unread().empty();
}

int Cursor::match(Markers markers) {
  const int index = peek(markers);
  if (index >= 0) read(std::data(markers)[index].size());
  return index;
}

int Cursor::match_at(std::string_view text, Markers markers) const {
  int index = 0;
  for (const std::string_view marker : markers) {
    if (!marker.empty() && text.starts_with(marker)) return index;
    if (!ended_ && marker.starts_with(text)) return kWait;
    ++index;
  }
  return kNoMatch;
}

std::string Cursor::release(std::string_view kept) {
  const size_t size = held_.find_last_not_of(kept) + 1;
  std::string text = held_.substr(0, size);
  held_.erase(0, size);
  return text;
}

std::string Cursor::release_until(Markers markers, std::string_view kept) {
  // A long run of kept characters is not searched again for each piece that extends it.
  const bool has_text = read_until(markers).find_first_not_of(kept) != std::string_view::npos;
  return has_text ? release(kept) : std::string();
}

}  // namespace talus::parsers
