#include "text/jinja/lexer.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "text/jinja/strings.h"

namespace talus::jinja {
namespace {

constexpr std::string_view kDigits = "0123456789";
constexpr std::string_view kNameCharacters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789";

bool starts_with_any(std::string_view text, std::string_view characters) {
  return !text.empty() && characters.find(text[0]) != std::string_view::npos;
}

// The length of a {% word %} tag at the start of `text`, up to its closing sign and "%}"; 0 if there is none.
size_t match_bare_tag(std::string_view text, std::string_view word) {
  if (!text.starts_with("{%")) return 0;
  std::string_view rest = strip(text.substr(starts_with_any(text.substr(2), "+-") ? 3 : 2), Side::left);
  if (!rest.starts_with(word)) return 0;
  rest = strip(rest.substr(word.size()), Side::left);
  return rest.substr(starts_with_any(rest, "+-") ? 1 : 0).starts_with("%}") ? text.size() - rest.size() : 0;
}

class Lexer {
 public:
  Lexer(std::string_view source, int& line) : source_(source), rest_(source), line_(line) {}

  std::vector<Lexeme> run() {
    while (!rest_.empty()) {
      size_t at = rest_.find('{');
      while (at != rest_.npos && !starts_with_any(rest_.substr(at + 1), "{%#")) at = rest_.find('{', at + 1);
      read_text(std::min(at, rest_.size()));
      if (rest_.empty()) break;
      if (const size_t size = match_bare_tag(rest_, "raw")) {
        read_raw(size);
        continue;
      }
      const char opener = rest_[1];
      advance(starts_with_any(rest_.substr(2), "+-") ? 3 : 2);
      if (opener == '#') {
        skip_comment();
      } else {
        read_code(opener == '%');
      }
    }
    add(LexemeKind::end, "the end of the template");
    return std::move(lexemes_);
  }

 private:
  std::string_view advance(size_t bytes) {
    const std::string_view passed = rest_.substr(0, bytes);
    line_ += static_cast<int>(std::count(passed.begin(), passed.end(), '\n'));
    rest_.remove_prefix(passed.size());
    return passed;
  }

  bool accept(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    advance(text.size());
    return true;
  }

  void skip_space() { advance(rest_.size() - strip(rest_, Side::left).size()); }

  void add(LexemeKind kind, std::string_view text, Value number = {}) {
    lexemes_.push_back({kind, line_, std::string(text), std::move(number)});
  }

  // Literal text, less the space that the tag after it removes.
  void read_text(size_t size) {
    const bool starts_line = rest_.data() == source_.data() || rest_.data()[-1] == '\n';
    std::string_view text = advance(size);
    const std::string_view sign = rest_.substr(std::min<size_t>(2, rest_.size()), 1);
    if (sign == "-") {
      text = strip(text, Side::right);
    } else if (!rest_.empty() && sign != "+" && rest_[1] != '{') {
      const size_t last_line = text.rfind('\n') + 1;
      if ((last_line > 0 || starts_line) && strip(text.substr(last_line), Side::left).empty()) {
        text = text.substr(0, last_line);
      }
    }
    if (!text.empty()) add(LexemeKind::text, text);
  }

  // Passes `closer` with its sign and the space that it removes, if it comes next.
  bool accept_closer(const std::string& closer, bool trims_newline) {
    if (accept("-" + closer)) {
      skip_space();
    } else if (accept(closer)) {
      if (trims_newline) accept("\n");
    } else if (closer == "}}" || !accept("+" + closer)) {
      return false;
    }
    return true;
  }

  void skip_comment() {
    const size_t end = rest_.find("#}");
    if (end == rest_.npos) fail("a comment is not closed");
    advance(end > 0 && starts_with_any(rest_.substr(end - 1), "+-") ? end - 1 : end);
    accept_closer("#}", true);
  }

  void read_raw(size_t opener_size) {
    advance(opener_size);
    accept_closer("%}", false);
    size_t at = rest_.find("{%");
    while (at != rest_.npos && match_bare_tag(rest_.substr(at), "endraw") == 0) at = rest_.find("{%", at + 1);
    if (at == rest_.npos) fail("'raw' is not closed");
    read_text(at);
    advance(match_bare_tag(rest_, "endraw"));
    accept_closer("%}", true);
  }

  void read_code(bool is_tag) {
    const std::string closer = is_tag ? "%}" : "}}";
    add(is_tag ? LexemeKind::tag_begin : LexemeKind::output_begin, is_tag ? "{%" : "{{");
    int open_brackets = 0;
    for (skip_space(); open_brackets > 0 || !accept_closer(closer, is_tag); skip_space()) {
      if (rest_.empty()) fail("expected '{}' before the end of the template", closer);
      if (starts_with_any(rest_, "([{")) ++open_brackets;
      if (starts_with_any(rest_, ")]}")) --open_brackets;
      if (starts_with_any(rest_, kDigits)) {
        read_number();
      } else if (starts_with_any(rest_, kNameCharacters)) {
        add(LexemeKind::name, advance(rest_.find_first_not_of(kNameCharacters)));
      } else if (starts_with_any(rest_, "'\"")) {
        read_string();
      } else {
        read_symbol();
      }
    }
    add(is_tag ? LexemeKind::tag_end : LexemeKind::output_end, closer);
  }

  void read_symbol() {
    for (const std::string_view pair : {"//", "**", "==", "!=", "<=", ">="}) {
      if (accept(pair)) return add(LexemeKind::symbol, pair);
    }
    if (!starts_with_any(rest_, "+-*/%~()[]{}<>=.:|,")) {
      fail("unexpected character U+{:04X}", static_cast<uint32_t>(first_character(rest_).code));
    }
    add(LexemeKind::symbol, advance(1));
  }

  // Appends `prefix` and the digits after it, if both come next.
  bool read_digits(std::string_view prefix, std::string& digits) {
    if (!rest_.starts_with(prefix) || !starts_with_any(rest_.substr(prefix.size()), kDigits)) return false;
    if (prefix != "_") digits += prefix;
    advance(prefix.size());
    digits += advance(rest_.find_first_not_of(kDigits));
    return true;
  }

  void read_number() {
    const bool is_attribute = rest_.data()[-1] == '.';  // as in pairs.0.1
    std::string digits;
    read_digits("", digits);
    while (read_digits("_", digits)) continue;
    const size_t whole = digits.size();
    if (!is_attribute) {
      read_digits(".", digits);
      for (const std::string_view exponent : {"e", "e+", "e-", "E", "E+", "E-"}) {
        if (read_digits(exponent, digits)) break;
      }
    }
    const char* end = digits.data() + digits.size();
    uint64_t integer = 0;
    double real = 0;
    const bool is_real = digits.size() > whole;
    const auto read =
        is_real ? std::from_chars(digits.data(), end, real) : std::from_chars(digits.data(), end, integer);
    if (read.ec != std::errc()) fail("the number {:.40} is out of range", digits);
    add(LexemeKind::number, digits, is_real ? Value::real(real) : Value::integer(integer));
  }

  void read_string() {
    const std::string_view quote = advance(1);
    std::string text;
    while (!accept(quote)) {
      if (rest_.empty()) fail("a string is not closed");
      if (accept("\\")) {
        read_escape(text);
      } else {
        text += advance(1);
      }
    }
    add(LexemeKind::string, text);
  }

  void read_escape(std::string& text) {
    constexpr std::string_view kLetters = "\\'\"abfnrtv", kMeanings = "\\'\"\a\b\f\n\r\t\v";
    if (rest_.empty() || accept("\n")) return;
    if (starts_with_any(rest_, kLetters)) {
      text += kMeanings[kLetters.find(advance(1))];
    } else if (starts_with_any(rest_, "01234567")) {
      read_character_code(text, std::min(rest_.substr(0, 3).find_first_not_of("01234567"), size_t{3}), 8);
    } else if (starts_with_any(rest_, "xuU")) {
      const std::string_view letter = advance(1);
      read_character_code(text, letter == "x" ? 2 : letter == "u" ? 4 : 8, 16);
    } else if (rest_[0] == 'N' || first_character(rest_).code >= 0x80) {
      fail("a string has an escape that is not supported");
    } else {
      text += '\\';
    }
  }

  void read_character_code(std::string& text, size_t digit_count, int base) {
    const std::string_view digits = advance(digit_count);
    uint32_t code = 0;
    const bool whole = std::from_chars(digits.begin(), digits.end(), code, base).ptr == digits.end();
    if (!whole || code > 0x10ffff || (code >= 0xd800 && code < 0xe000)) fail("a string has an invalid escape");
    append_character(text, code);
  }

  std::string_view source_;
  std::string_view rest_;
  int& line_;
  std::vector<Lexeme> lexemes_;
};

}  // namespace

std::vector<Lexeme> lex(std::string_view source, int& line) {
  std::string text = replace(replace(source, "\r\n", "\n", -1), "\r", "\n", -1);
  for (std::string_view rest = text; !rest.empty(); rest = skip_characters(rest, 1)) {
    const Character next = first_character(rest);
    if (next.code == 0xfffd && next.bytes == 1) fail("the text is not UTF-8");
    if (next.code == '\n') ++line;
  }
  line = 1;
  if (text.ends_with('\n')) text.pop_back();
  return Lexer(text, line).run();
}

}  // namespace talus::jinja
