#include "grammar/vocabulary.h"

#include <algorithm>

#include "device/sampling.h"

namespace talus {
namespace {

std::vector<std::string> spell_tokens(const Tokenizer& tokenizer, int vocab_size, std::span<const Token> eos_tokens) {
  std::vector<std::string> spellings(vocab_size);
  for (Token token = 0; token < std::min(vocab_size, tokenizer.size()); ++token) {
    if (tokenizer.is_special(token) || std::ranges::count(eos_tokens, token) > 0) continue;
    spellings[token] = tokenizer.token_bytes(token);
  }
  return spellings;
}

// The output parser drops the line breaks after the marker.
bool runs_past_reasoning(std::string_view text) {
  const size_t marker = text.find(kReasoningEnd);
  return marker != text.npos && text.find_first_not_of('\n', marker + kReasoningEnd.size()) != text.npos;
}

}  // namespace

xgrammar::TokenizerInfo index_spellings(const std::vector<std::string>& spellings) {
  // It gets no stop tokens, because which tokens end a reply depends on the request.
  return {spellings, xgrammar::VocabType::RAW, std::nullopt, std::vector<int32_t>{}};
}

GrammarVocabulary::GrammarVocabulary(std::shared_ptr<const Tokenizer> text, int vocab_size,
                                     std::span<const Token> eos_tokens)
    : tokenizer(std::move(text)),
      index(index_spellings(spell_tokens(*tokenizer, vocab_size, eos_tokens))),
      reasoning_start(tokenizer->find_token(kReasoningStart)) {
  if (reasoning_start >= vocab_size) reasoning_start.reset();
  reasoning_masks.fill(std::vector<uint32_t>(mask_words(vocab_size), ~0u));
  for (Token token = 0; token < vocab_size; ++token) {
    const std::string_view bytes = tokenizer->token_bytes(token);
    const bool is_eos = std::ranges::count(eos_tokens, token) > 0;
    if (!is_eos && bytes.find(kReasoningEnd.back()) == bytes.npos) continue;
    for (size_t matched = 0; matched < reasoning_masks.size(); ++matched) {
      if (is_eos || runs_past_reasoning(std::string(kReasoningEnd.substr(0, matched)).append(bytes))) {
        forbid_token(reasoning_masks[matched], token);
      }
    }
  }
}

}  // namespace talus
