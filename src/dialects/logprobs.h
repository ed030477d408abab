#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/token.h"
#include "dialects/json_text.h"
#include "step/sampling_settings.h"

namespace talus {

class Tokenizer;

// Tokens and their logprobs. A prompt has one logprob fewer than tokens, since nothing predicts its first.
struct ScoredTokens {
  std::span<const Token> tokens;
  std::span<const TokenLogprobs> logprobs;
};

// Writes logprobs in the protocol's three shapes, with the fewest digits that read back as the same float.
// It and its arguments must stay alive until the JSON has been read.
class LogprobWriter {
 public:
  // Tokens are named "token_id:N" if `as_ids` is set or `tokenizer` is null.
  LogprobWriter(const Tokenizer* tokenizer, bool as_ids) : tokenizer_(tokenizer), as_ids_(as_ids || !tokenizer) {}

  // A completion's "logprobs", over `prompt` and then `output`. `offsets` has the "text_offset" of each token.
  void add_completion(LazyJson& json, ScoredTokens prompt, ScoredTokens output, int alternatives,
                      std::vector<size_t> offsets) const;
  // A chat choice's "logprobs".
  void add_chat(LazyJson& json, ScoredTokens output) const;
  // vLLM's "prompt_logprobs".
  void add_prompt(LazyJson& json, ScoredTokens prompt, int alternatives) const;

 private:
  std::string_view bytes(Token token) const;
  std::string name(Token token) const;  // as a JSON string
  void write_alternatives(std::string& text, Token token, const TokenLogprobs& scores, int alternatives) const;
  void write_chat_token(std::string& text, Token token, float logprob) const;

  const Tokenizer* tokenizer_;
  bool as_ids_;
};

}  // namespace talus
