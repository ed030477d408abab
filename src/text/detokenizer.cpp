#include "text/detokenizer.h"

#include <algorithm>

#include "base/utf8.h"
#include "text/tokenizer.h"

namespace talus {

Detokenizer::Detokenizer(const Tokenizer& tokenizer, std::span<const Token> context, bool skip_special_tokens)
    : tokenizer_(&tokenizer), skip_special_tokens_(skip_special_tokens) {
  text_begun_ = std::ranges::any_of(context, [&](Token token) { return is_shown(token); });
}

std::string Detokenizer::push(Token token) {
  if (!is_shown(token)) return {};
  if (text_begun_) {
    held_ += tokenizer_->token_bytes(token);
  } else {
    held_ += tokenizer_->opening_bytes(token);
    text_begun_ = true;
  }
  return take_utf8(held_, false);
}

std::string Detokenizer::finish() { return take_utf8(held_, true); }

bool Detokenizer::is_shown(Token token) const {
  return !tokenizer_->token_bytes(token).empty() && !(skip_special_tokens_ && tokenizer_->is_special(token));
}

}  // namespace talus
