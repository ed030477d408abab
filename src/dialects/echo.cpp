#include "dialects/echo.h"

#include "text/token_offsets.h"

namespace talus {

EchoedPrompt::EchoedPrompt(std::optional<std::string_view> sent, const PromptEdges& edges) : edges_(edges) {
  if (!edges.cuts_text) text_ = sent;
}

std::string EchoedPrompt::text(const Tokenizer* tokenizer, std::span<const Token> tokens) const {
  if (text_) return *text_;
  return tokenizer != nullptr ? tokenizer->decode(shown(tokens), false) : "";
}

std::vector<size_t> EchoedPrompt::offsets(const Tokenizer* tokenizer, std::span<const Token> tokens) const {
  if (tokenizer == nullptr) return std::vector<size_t>(tokens.size());
  const std::string whole = text(tokenizer, tokens);
  std::vector<size_t> offsets = offsets_in_source(*tokenizer, shown(tokens), whole);
  offsets.insert(offsets.begin(), edges_.added_before, 0);
  offsets.insert(offsets.end(), edges_.added_after, count_characters(whole));
  return offsets;
}

std::span<const Token> EchoedPrompt::shown(std::span<const Token> tokens) const {
  return tokens.subspan(edges_.added_before, tokens.size() - edges_.added_before - edges_.added_after);
}

}  // namespace talus
