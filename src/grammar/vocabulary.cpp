#include "grammar/vocabulary.h"

#include <algorithm>
#include <utility>

#include "base/token.h"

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

// Whether UTF-8 never has `byte` after `previous`, though their high bits look right.
bool is_barred_from_utf8(uint8_t previous, uint8_t byte) {
  return byte == 0xC0 || byte == 0xC1 || byte > 0xF4 || (previous == 0xE0 && byte < 0xA0) ||
         (previous == 0xED && byte > 0x9F) || (previous == 0xF0 && byte < 0x90) || (previous == 0xF4 && byte > 0x8F);
}

std::vector<uint32_t> utf8_mask_after(char last_byte, const std::vector<std::string>& spellings) {
  std::vector<uint32_t> mask(mask_words(static_cast<int>(spellings.size())));
  for (Token token = 0; token < std::ssize(spellings); ++token) {
    char previous = last_byte;
    const auto is_barred = [&](char byte) { return is_barred_from_utf8(std::exchange(previous, byte), byte); };
    if (std::ranges::none_of(spellings[token], is_barred)) allow_token(mask, token);
  }
  return mask;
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
  for (size_t i = 0; i < utf8_masks.size(); ++i) {
    utf8_masks[i] = utf8_mask_after(i < kNarrowLeadBytes.size() ? kNarrowLeadBytes[i] : ' ', index.GetDecodedVocab());
  }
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
