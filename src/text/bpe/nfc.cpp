#include "text/bpe/nfc.h"

#include <utf8proc.h>

#include <algorithm>
#include <vector>

#include "base/utf8.h"
#include "text/bpe/unicode_versions.h"

namespace talus::bpe {
namespace {

constexpr auto kNfcOptions = static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE);

// A Hangul vowel that composes with nothing, but which utf8proc 2.8 drops after a syllable.
constexpr int32_t kJungseongOYae = 0x11A7;

// Appends the composition of decomposed `points` and clears them. The marks are sorted here because utf8proc's own
// sort is quadratic in the length of a run.
void append_composed(std::vector<int32_t>& points, std::string& text) {
  const auto combining_class = [](int32_t point) { return utf8proc_get_property(point)->combining_class; };
  for (auto run = points.begin(); run != points.end();) {
    const auto end = std::find_if_not(run, points.end(), combining_class);
    if (end - run > 1) std::ranges::stable_sort(run, end, {}, combining_class);
    run = std::find_if(end, points.end(), combining_class);
  }
  const auto count = std::ssize(points);
  points.push_back(0);  // room for the terminator, as the UTF-8 is written in place
  const auto length = utf8proc_reencode(points.data(), count, kNfcOptions);
  text.append(reinterpret_cast<const char*>(points.data()), length);
  points.clear();
}

}  // namespace

std::string to_nfc(std::string_view text) {
  std::string result;
  result.reserve(text.size());
  std::vector<int32_t> points;
  const auto is_ascii = [&](size_t i) { return i == text.size() || static_cast<unsigned char>(text[i]) < 0x80; };
  for (size_t i = 0; i < text.size(); i += character_length(text[i])) {
    if (is_ascii(i) && is_ascii(i + 1)) {
      if (!points.empty()) append_composed(points, result);
      result += text[i];
      continue;
    }
    const int32_t point = first_code_point(text.substr(i));
    if (point == kJungseongOYae || is_unknown_to_nfc(point)) {
      append_composed(points, result);
      result += first_character(text.substr(i));
      continue;
    }
    int32_t parts[4];  // the longest canonical decomposition
    const auto count = utf8proc_decompose_char(point, parts, std::ssize(parts), kNfcOptions, nullptr);
    points.insert(points.end(), parts, parts + count);
  }
  append_composed(points, result);
  return result;
}

}  // namespace talus::bpe
