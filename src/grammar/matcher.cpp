#include "grammar/matcher.h"

#include <algorithm>
#include <functional>

#include "base/error.h"
#include "base/log.h"
#include "grammar/compiled.h"
#include "grammar/parser_budget.h"

namespace talus {

Matcher::Matcher(const Constraint& constraint, std::span<const Token> ending_tokens, int min_tokens)
    : constraint_(constraint),
      ending_tokens_(ending_tokens.begin(), ending_tokens.end()),
      min_tokens_(min_tokens),
      position_{.reasoning = constraint.reasoning, .opener = constraint_.call_opener} {
  if (position_.reasoning == Reasoning::required) {
    position_.reasoning = Reasoning::open;
    position_.forced = constraint_.grammar->vocabulary->reasoning_start;
  }
  step({}, {});
}

Matcher::~Matcher() = default;

void Matcher::step(std::span<const Token> tokens, std::span<const Token> drafts) {
  const Position start = position_;
  try {
    for (const Token token : tokens) advance(token);
    make_masks(drafts);
    if (constraint_.grammar->bytes() > kMaxGrammarMemory)
      fail("its masks take over {}", format_bytes(kMaxGrammarMemory));
  } catch (const ParserInterrupted&) {
    parser_.reset();
    rewind(start);
    throw;
  } catch (const std::exception& error) {
    give_up(error.what());
  }
}

void Matcher::give_up(std::string reason) {
  failure_ = std::move(reason);
  masks_.clear();
  followed_drafts_ = 0;
}

std::span<const uint32_t> Matcher::masks(size_t drafts) const {
  return std::span(masks_).first(masks_.size() / (1 + followed_drafts_) * (1 + drafts));
}

void Matcher::make_masks(std::span<const Token> drafts) {
  masks_.clear();
  followed_drafts_ = 0;
  if (!append_mask()) {
    finished_ = is_whole_match();
    if (!finished_) fail("no token of this model can continue it");
    return;
  }
  const size_t words = masks_.size();
  const Position start = position_;
  for (const Token draft : drafts) {
    if (!allows_token(std::span(masks_).last(words), draft) || std::ranges::binary_search(ending_tokens_, draft)) break;
    advance(draft);
    if (!append_mask()) break;
    ++followed_drafts_;
  }
  rewind(start);
}

void Matcher::advance(Token token) {
  ++position_.tokens;
  const std::vector<Token>& reasoning_start = constraint_.grammar->vocabulary->reasoning_start;
  if (position_.in_call || position_.reasoning == Reasoning::open) {
    if (!position_.forced.empty()) {
      position_.forced = position_.forced.subspan(1);
    } else if (!position_.in_call) {
      advance_reasoning(token);
    }
  } else if (position_.reasoning == Reasoning::optional && std::ranges::count(reasoning_start, token) > 0) {
    position_.reasoning = Reasoning::open;
  } else if (position_.line_breaks > 0 && std::ranges::count(constraint_.grammar->vocabulary->line_breaks, token) > 0) {
    --position_.line_breaks;
  } else {
    position_.reasoning = Reasoning::absent;
    position_.line_breaks = 0;
    const bool may_open_call = !position_.opener.empty() && token == position_.opener.front();
    position_.opener = may_open_call ? position_.opener.subspan(1) : std::span<const Token>();
    if (advance_answer(token)) return;
    if (!may_open_call) fail("it does not allow token {}", token);
    position_.in_call = true;
    position_.forced = std::exchange(position_.opener, {});
  }
}

void Matcher::advance_reasoning(Token token) {
  const GrammarVocabulary& vocabulary = *constraint_.grammar->vocabulary;
  const std::string_view end = vocabulary.reasoning_end;
  for (const char byte : vocabulary.tokenizer->token_bytes(token)) {
    size_t& matched = position_.marker_bytes;
    if (byte != end[matched]) matched = 0;  // the marker's first byte occurs in it only once
    if (byte == end[matched] && ++matched == end.size()) {
      position_.forced = vocabulary.answer_start;
      position_.reasoning = Reasoning::absent;
      // A model chooses between a call and an answer only after its usual line breaks, which the output parser drops.
      if (!position_.opener.empty() && position_.forced.empty()) position_.line_breaks = 2;
      return;
    }
  }
}

// Returns false if the answer cannot go on with the token.
bool Matcher::advance_answer(Token token) {
  if (!position_.forced.empty()) return token == std::exchange(position_.forced, position_.forced.subspan(1)).front();
  if (!parser().AcceptToken(token)) return false;
  parsed_.push_back(token);
  position_.parsed_tokens = parsed_.size();
  for (const char byte : constraint_.grammar->vocabulary->tokenizer->token_bytes(token)) position_.last_byte = byte;
  return true;
}

xgrammar::GrammarMatcher& Matcher::parser() {
  if (!parser_) {
    parser_ = std::make_unique<xgrammar::GrammarMatcher>(constraint_.grammar->compiled);
    for (const Token token : parsed_) parser_->AcceptToken(token);
  }
  return *parser_;
}

void Matcher::rewind(const Position& earlier) {
  const auto count = static_cast<int>(parsed_.size() - earlier.parsed_tokens);
  if (parser_ && count > 0) parser_->Rollback(count);
  parsed_.resize(earlier.parsed_tokens);
  position_ = earlier;
}

bool Matcher::is_whole_match() {
  if (!position_.forced.empty() || position_.reasoning == Reasoning::open) return false;
  return position_.in_call || (parsed_.empty() ? constraint_.grammar->matches_empty_text : parser().IsCompleted());
}

void Matcher::fill_answer_mask(std::span<uint32_t> mask) {
  const Grammar& grammar = *constraint_.grammar;
  if (parsed_.empty()) {
    std::ranges::copy(grammar.first_mask, mask.begin());
  } else {
    fill_from_parser(parser(), mask);
  }
  const size_t lead = std::min(kNarrowLeadBytes.find(position_.last_byte), kNarrowLeadBytes.size());
  std::ranges::transform(mask, grammar.vocabulary->utf8_masks[lead], mask.begin(), std::bit_and());
}

bool Matcher::append_mask() {
  const GrammarVocabulary& vocabulary = *constraint_.grammar->vocabulary;
  const size_t words = constraint_.grammar->first_mask.size();
  masks_.resize(masks_.size() + words);
  const std::span mask = std::span(masks_).last(words);
  if (!position_.forced.empty()) {
    allow_token(mask, position_.forced.front());
  } else if (position_.reasoning == Reasoning::open) {
    std::ranges::copy(vocabulary.reasoning_masks[position_.marker_bytes], mask.begin());
  } else if (position_.in_call) {
    std::ranges::fill(mask, ~0u);
  } else {
    fill_answer_mask(mask);
  }
  if (const int used = vocabulary.index.GetVocabSize() % 32; used > 0) mask.back() &= (1u << used) - 1;
  if (position_.reasoning == Reasoning::optional && !vocabulary.reasoning_start.empty()) {
    allow_token(mask, vocabulary.reasoning_start.front());
  }
  if (position_.reasoning != Reasoning::open && !position_.opener.empty()) allow_token(mask, position_.opener.front());
  if (position_.line_breaks > 0) {
    for (const Token token : vocabulary.line_breaks) allow_token(mask, token);
  }

  const bool may_end = position_.tokens >= min_tokens_;
  if (!may_end) {
    for (const Token token : ending_tokens_) forbid_token(mask, token);
  }
  if (std::ranges::all_of(mask, [](uint32_t word) { return word == 0; })) {
    masks_.resize(masks_.size() - words);
    return false;
  }
  if (may_end && is_whole_match()) {
    for (const Token token : ending_tokens_) allow_token(mask, token);
  }
  return true;
}

}  // namespace talus
