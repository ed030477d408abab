#pragma once

#include <span>
#include <string>

#include "base/token.h"

namespace talus {

class Tokenizer;

// Turns a stream of tokens into pieces of valid UTF-8, holding back an unfinished character.
class Detokenizer {
 public:
  // `context` is what precedes the stream, which decides whether a leading space is kept.
  Detokenizer(const Tokenizer& tokenizer, std::span<const Token> context, bool skip_special_tokens);

  std::string push(Token token);
  // What is still held back, with dangling bytes as U+FFFD.
  std::string finish();

 private:
  bool is_shown(Token token) const;

  const Tokenizer* tokenizer_;
  bool skip_special_tokens_;
  bool text_begun_ = false;
  std::string held_;
};

}  // namespace talus
