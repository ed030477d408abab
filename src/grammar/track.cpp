#include "grammar/track.h"

#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "grammar/compiled.h"

namespace talus {

Track::Track(std::shared_ptr<const Grammar> grammar) : grammar_(std::move(grammar)) {}

Track::~Track() = default;

bool Track::accept(Token token) {
  if (tokens_.empty() && !allows_token(grammar_->first_mask, token)) return false;
  if (!parser().AcceptToken(token)) return false;
  tokens_.push_back(token);
  return true;
}

void Track::rewind(size_t size) {
  if (parser_ && tokens_.size() > size) parser_->Rollback(static_cast<int>(tokens_.size() - size));
  tokens_.resize(size);
}

void Track::drop_parser() { parser_.reset(); }

bool Track::is_whole_match() { return tokens_.empty() ? grammar_->matches_empty_text : parser().IsCompleted(); }

void Track::allow_next(std::span<uint32_t> mask) {
  const GrammarVocabulary& vocabulary = *grammar_->vocabulary;
  size_t lead = kNarrowLeadBytes.size();
  if (!tokens_.empty()) {
    next_.resize(mask.size());
    fill_from_parser(parser(), next_);
    if (grammar_->bytes() > kMaxGrammarMemory) fail("its masks take over {}", format_bytes(kMaxGrammarMemory));
    lead = std::min(kNarrowLeadBytes.find(vocabulary.tokenizer->token_bytes(tokens_.back()).back()), lead);
  }
  const std::vector<uint32_t>& next = tokens_.empty() ? grammar_->first_mask : next_;
  for (size_t i = 0; i < mask.size(); ++i) mask[i] |= next[i] & vocabulary.utf8_masks[lead][i];
}

xgrammar::GrammarMatcher& Track::parser() {
  if (!parser_) {
    parser_ = std::make_unique<xgrammar::GrammarMatcher>(grammar_->compiled);
    for (const Token token : tokens_) parser_->AcceptToken(token);
  }
  return *parser_;
}

}  // namespace talus
