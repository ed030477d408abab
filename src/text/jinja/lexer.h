#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "text/jinja/value.h"

namespace talus::jinja {

enum class LexemeKind { text, output_begin, output_end, tag_begin, tag_end, name, string, number, symbol, end };

struct Lexeme {
  LexemeKind kind;
  int line;
  std::string text;  // for a string, with its escapes decoded
  Value number;
};

// Applies white space control, with trim_blocks and lstrip_blocks on, and drops comments. The last lexeme is `end`.
// `line` follows the progress, to place an error.
std::vector<Lexeme> lex(std::string_view source, int& line);

}  // namespace talus::jinja
