#include "grammar/vocabulary.h"

#include <algorithm>
#include <utility>

#include "base/token.h"
#include "text/parsers/call_syntax.h"

namespace talus {
namespace {

std::vector<std::string> spell_tokens(const Tokenizer& tokenizer, int vocab_size, std::span<const Token> eos_tokens,
                                      bool spells_special) {
  std::vector<std::string> spellings(vocab_size);
  for (Token token = 0; token < std::min(vocab_size, tokenizer.size()); ++token) {
    if ((tokenizer.is_special(token) && !spells_special) || std::ranges::count(eos_tokens, token) > 0) continue;
    spellings[token] = tokenizer.token_bytes(token);
  }
  return spellings;
}

// Empty if the model lacks one of the tokens.
std::vector<Token> marker_tokens(const Tokenizer& tokenizer, int vocab_size, std::string_view marker, bool is_header) {
  std::vector<Token> tokens;
  if (is_header) {
    tokens = tokenizer.encode(marker, false);
  } else if (const std::optional<Token> token = tokenizer.find_token(marker)) {
    tokens = {*token};
  }
  if (std::ranges::any_of(tokens, [&](Token token) { return token >= vocab_size; })) tokens.clear();
  return tokens;
}

// The output parser drops the line breaks after the marker.
bool runs_past_reasoning(std::string_view text, std::string_view end) {
  const size_t marker = text.find(end);
  return marker != text.npos && text.find_first_not_of('\n', marker + end.size()) != text.npos;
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
                                     std::span<const Token> eos_tokens, OutputFormats formats)
    : tokenizer(std::move(text)),
      index(index_spellings(spell_tokens(*tokenizer, vocab_size, eos_tokens, false))),
      eos_tokens_(eos_tokens.begin(), eos_tokens.end()) {
  const ReasoningMarkers markers = reasoning_markers(formats.reasoning);
  reasoning_end = markers.end;
  const parsers::CallSyntax* calls = parsers::call_syntax(formats.tools);
  if (calls != nullptr && calls->ends_reasoning) call_in_reasoning = calls->block_open;
  const std::vector<Token> call_start =
      tokenizer->encode(calls != nullptr ? calls->block_open : markers.answer_start, false);
  const std::string_view first_bytes = call_start.empty() ? std::string_view() : tokenizer->token_bytes(call_start[0]);
  // Where messages have headers, each marker is several tokens, and any other special token would start a new message.
  const bool has_headers = !markers.answer_start.empty();
  reasoning_start = marker_tokens(*tokenizer, vocab_size, markers.start, has_headers);
  if (has_headers) answer_start = marker_tokens(*tokenizer, vocab_size, markers.answer_start, true);
  for (size_t i = 0; i < utf8_masks.size(); ++i) {
    utf8_masks[i] = utf8_mask_after(i < kNarrowLeadBytes.size() ? kNarrowLeadBytes[i] : ' ', index.GetDecodedVocab());
  }
  reasoning_masks.assign(reasoning_end.size(), std::vector<uint32_t>(mask_words(vocab_size), ~0u));
  for (Token token = 0; token < vocab_size; ++token) {
    const std::string_view bytes = tokenizer->token_bytes(token);
    if (bytes == "\n" || bytes == "\n\n") line_breaks.push_back(token);
    if (!bytes.empty() && bytes != first_bytes && first_bytes.starts_with(bytes)) false_call_starts.push_back(token);
    const bool is_barred = std::ranges::count(eos_tokens, token) > 0 ||
                           (has_headers && tokenizer->is_special(token) && bytes != reasoning_end);
    if (!is_barred && bytes.find(reasoning_end.back()) == bytes.npos) continue;
    for (size_t matched = 0; matched < reasoning_masks.size(); ++matched) {
      if (is_barred ||
          runs_past_reasoning(std::string(reasoning_end.substr(0, matched)).append(bytes), reasoning_end)) {
        forbid_token(reasoning_masks[matched], token);
      }
    }
  }
}

const xgrammar::TokenizerInfo& GrammarVocabulary::call_index() const {
  std::call_once(call_index_made_, [&] {
    call_index_ = index_spellings(spell_tokens(*tokenizer, index.GetVocabSize(), eos_tokens_, true));
  });
  return *call_index_;
}

}  // namespace talus
