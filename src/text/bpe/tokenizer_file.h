#pragma once

#include <deque>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/token.h"

namespace talus::bpe {

// tokenizer.json, taken apart. Its two large tables are views into the file's text, which must outlive this.
struct TokenizerFile {
  explicit TokenizerFile(std::string_view text);
  TokenizerFile(const TokenizerFile&) = delete;

  std::vector<std::pair<std::string_view, Token>> vocab;
  std::vector<std::pair<std::string_view, std::string_view>> merges;
  std::string settings;               // the JSON text with the two tables emptied
  std::deque<std::string> unescaped;  // backs the strings that the file spells with escapes
};

}  // namespace talus::bpe
