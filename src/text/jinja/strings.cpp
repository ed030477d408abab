#include "text/jinja/strings.h"

#include <utf8proc.h>

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "text/jinja/limits.h"

namespace talus::jinja {
namespace {

utf8proc_category_t category_of(char32_t code) { return utf8proc_category(static_cast<int32_t>(code)); }

bool is_cased(char32_t code) {
  const utf8proc_category_t category = category_of(code);
  return category == UTF8PROC_CATEGORY_LU || category == UTF8PROC_CATEGORY_LL || category == UTF8PROC_CATEGORY_LT;
}

bool is_line_break(char32_t code) {
  return (code >= '\n' && code <= '\r') || (code >= 0x1c && code <= 0x1e) || code == 0x85 || code == 0x2028 ||
         code == 0x2029;
}

// utf8proc maps one character to one. Those whose capital is several (ß, ﬁ) expand as they do when folded.
void append_capital(std::string& text, int32_t code, bool whole) {
  int32_t folded[4];
  const auto count = utf8proc_decompose_char(code, folded, 4, UTF8PROC_CASEFOLD, nullptr);
  if (count > 1 && category_of(code) != UTF8PROC_CATEGORY_LU) {
    for (int i = 0; i < count; ++i) append_character(text, whole || i == 0 ? utf8proc_toupper(folded[i]) : folded[i]);
  } else {
    append_character(text, whole ? utf8proc_toupper(code) : utf8proc_totitle(code));
  }
}

void append_small(std::string& text, int32_t code, bool ends_word) {
  append_character(text, code == U'Σ' && ends_word ? U'ς' : utf8proc_tolower(code));
  if (code == U'İ') append_character(text, 0x307);  // it keeps its dot, as a combining mark
}

struct Cut {
  size_t begin, end;
};

// The first or last separator in `text`; `begin` is npos if there is none.
Cut find_cut(std::string_view text, const std::string* separator, Side from) {
  if (separator != nullptr) {
    const size_t at = from == Side::left ? find_text(text, *separator) : text.rfind(*separator);
    return {at, at + separator->size()};
  }
  for (size_t passed = 0; passed < text.size();) {
    const size_t left = text.size() - passed;
    const Character next =
        from == Side::left ? first_character(text.substr(passed)) : last_character(text.substr(0, left));
    if (is_space(next.code))
      return from == Side::left ? Cut{passed, passed + next.bytes} : Cut{left - next.bytes, left};
    passed += next.bytes;
  }
  return {std::string_view::npos, 0};
}

}  // namespace

Character first_character(std::string_view text) {
  if (static_cast<uint8_t>(text[0]) < 0x80) return {static_cast<char32_t>(text[0]), 1};
  int32_t code = 0;
  const auto bytes = utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text), &code);
  if (bytes < 0) return {0xfffd, 1};
  return {static_cast<char32_t>(code), static_cast<size_t>(bytes)};
}

Character last_character(std::string_view text) {
  size_t bytes = 1;
  while (bytes < std::min<size_t>(4, text.size()) && (text[text.size() - bytes] & 0xc0) == 0x80) ++bytes;
  const Character last = first_character(text.substr(text.size() - bytes));
  return last.bytes == bytes ? last : Character{0xfffd, 1};
}

void append_character(std::string& text, char32_t code) {
  uint8_t bytes[4];
  text.append(reinterpret_cast<char*>(bytes), utf8proc_encode_char(static_cast<int32_t>(code), bytes));
}

size_t count_characters(std::string_view text) {
  spend_on_text(text.size());
  size_t count = 0;
  for (; !text.empty(); ++count) text.remove_prefix(first_character(text).bytes);
  return count;
}

std::string_view skip_characters(std::string_view text, size_t count) {
  for (; count > 0 && !text.empty(); --count) text.remove_prefix(first_character(text).bytes);
  return text;
}

bool is_space(char32_t code) {
  if (code < 0x80) return (code >= '\t' && code <= '\r') || (code >= 0x1c && code <= ' ');
  return is_line_break(code) || category_of(code) == UTF8PROC_CATEGORY_ZS;
}

bool is_printable(char32_t code) {
  const utf8proc_category_t category = category_of(code);
  return code == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);  // then come Z* and C*
}

bool is_decimal(char32_t code) { return category_of(code) == UTF8PROC_CATEGORY_ND; }

size_t find_text(std::string_view text, std::string_view wanted, size_t from) {
  if (wanted.empty()) return from;
  if (text.size() - from < wanted.size()) return std::string_view::npos;
  const void* found = memmem(text.data() + from, text.size() - from, wanted.data(), wanted.size());
  const size_t at = found != nullptr ? static_cast<const char*>(found) - text.data() : std::string_view::npos;
  spend_on_text(std::min(at, text.size()) - from + wanted.size());
  return at;
}

std::string_view strip(std::string_view text, Side side, const std::string* characters) {
  const auto unwanted = [&](char32_t code, std::string_view bytes) {
    return characters != nullptr ? find_text(*characters, bytes) != std::string_view::npos : is_space(code);
  };
  const size_t size = text.size();
  while (side != Side::right && !text.empty()) {
    const Character first = first_character(text);
    if (!unwanted(first.code, text.substr(0, first.bytes))) break;
    text.remove_prefix(first.bytes);
  }
  while (side != Side::left && !text.empty()) {
    const Character last = last_character(text);
    if (!unwanted(last.code, text.substr(text.size() - last.bytes))) break;
    text.remove_suffix(last.bytes);
  }
  spend_on_text(size - text.size());
  return text;
}

std::vector<std::string_view> split(std::string_view text, const std::string* separator, int64_t limit, Side from) {
  if (separator != nullptr && separator->empty()) fail("cannot split at an empty separator");
  std::vector<std::string_view> pieces;
  for (;; --limit) {
    if (separator == nullptr) text = strip(text, from);
    const Cut cut = find_cut(text, separator, from);
    if (limit == 0 || cut.begin == std::string_view::npos) break;
    const std::string_view before = text.substr(0, cut.begin), after = text.substr(cut.end);
    pieces.push_back(from == Side::left ? before : after);
    check_item_count(pieces.size());
    text = from == Side::left ? after : before;
  }
  if (separator != nullptr || !text.empty()) pieces.push_back(text);
  if (from == Side::right) std::reverse(pieces.begin(), pieces.end());
  return pieces;
}

std::vector<std::string_view> split_lines(std::string_view text, bool keep_ends) {
  std::vector<std::string_view> lines;
  size_t start = 0;
  for (size_t at = 0; at < text.size();) {
    const Character next = first_character(text.substr(at));
    const size_t end = at + (text.substr(at).starts_with("\r\n") ? 2 : next.bytes);
    if (is_line_break(next.code)) {
      lines.push_back(text.substr(start, (keep_ends ? end : at) - start));
      check_item_count(lines.size());
      start = end;
    }
    at = end;
  }
  if (start < text.size()) lines.push_back(text.substr(start));
  spend(lines.size());
  return lines;
}

std::string replace(std::string_view text, std::string_view old_text, std::string_view new_text, int64_t limit) {
  std::string result;
  for (; limit != 0; --limit) {
    spend();
    const size_t at = find_text(text, old_text);
    if (at == std::string_view::npos) break;
    result.append(text.substr(0, at)).append(new_text);
    check_text_size(result.size());
    text.remove_prefix(at + old_text.size());
    if (old_text.empty()) {
      if (text.empty()) break;
      const size_t bytes = first_character(text).bytes;
      result += text.substr(0, bytes);
      text.remove_prefix(bytes);
    }
  }
  result += text;
  return result;
}

std::string change_case(std::string_view text, Casing casing) {
  spend(text.size() / 4);
  std::string result;
  bool after_letter = false;
  while (!text.empty()) {
    const Character next = first_character(text);
    text.remove_prefix(next.bytes);
    const auto code = static_cast<int32_t>(next.code);
    if (casing == Casing::upper || (casing == Casing::capitalized && result.empty()) ||
        (casing == Casing::title && !after_letter)) {
      append_capital(result, code, casing == Casing::upper);
    } else {
      append_small(result, code, after_letter && (text.empty() || !is_cased(first_character(text).code)));
    }
    after_letter = is_cased(next.code);
  }
  return result;
}

std::string escape_html(std::string_view text) {
  constexpr std::pair<std::string_view, std::string_view> kEntities[] = {
      {"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"'", "&#39;"}, {"\"", "&#34;"}};
  std::string result(text);
  for (const auto& [mark, entity] : kEntities) result = replace(result, mark, entity, -1);
  return result;
}

}  // namespace talus::jinja
