#include "grammar/matcher.h"

#include <xgrammar/matcher.h>

#include <algorithm>
#include <ctime>
#include <functional>

#include "base/error.h"
#include "grammar/vocabulary.h"

namespace talus {
namespace {

double thread_cpu_seconds() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
}

void fill_from_parser(xgrammar::GrammarMatcher& parser, std::span<uint32_t> mask) {
  int64_t words = std::ssize(mask);
  DLTensor tensor{
      .data = mask.data(), .device = {kDLCPU, 0}, .ndim = 1, .dtype = xgrammar::GetBitmaskDLType(), .shape = &words};
  parser.FillNextTokenBitmask(&tensor);
}

}  // namespace

template <class Work>
void Matcher::guarded(Work work) {
  if (failure_) return;
  try {
    const double start = thread_cpu_seconds();
    work();
    // The parser's time can grow with the cube of the output's length, and every other request waits for it.
    if (thread_cpu_seconds() - start > kMaxMaskSeconds) {
      fail("it is so ambiguous that one step took over {} s", kMaxMaskSeconds);
    }
  } catch (const std::exception& error) {
    failure_ = error.what();
  }
}

Matcher::Matcher(const Constraint& constraint, std::span<const Token> ending_tokens, int min_tokens)
    : grammar_(constraint.grammar.get()),
      ending_tokens_(ending_tokens),
      min_tokens_(min_tokens),
      position_{constraint.reasoning} {
  if (position_.reasoning == Reasoning::required) position_ = {Reasoning::open, grammar_->vocabulary->reasoning_start};
  guarded([&] { parser_ = std::make_unique<xgrammar::GrammarMatcher>(grammar_->compiled); });
}

Matcher::Matcher(Matcher&&) noexcept = default;
Matcher& Matcher::operator=(Matcher&&) noexcept = default;
Matcher::~Matcher() = default;

void Matcher::fill_masks(std::vector<Token>& drafts, std::vector<uint32_t>& masks) {
  masks.clear();
  size_t kept = 0;
  guarded([&] {
    if (!append_mask(masks)) {
      finished_ = is_whole_match();
      if (!finished_) fail("no token of this model can continue it");
      return;
    }
    const size_t words = masks.size();
    const Position start = position_;
    for (const Token draft : drafts) {
      if (!allows_token(std::span(masks).last(words), draft) || std::ranges::binary_search(ending_tokens_, draft))
        break;
      advance(draft);
      if (!append_mask(masks)) break;
      ++kept;
    }
    rewind(start);
  });
  if (failure_) masks.clear();
  drafts.resize(failure_ ? 0 : kept);
}

void Matcher::accept(Token token) {
  guarded([&] {
    advance(token);
    std::vector<uint32_t> mask;
    finished_ = is_whole_match() && !append_mask(mask);
  });
}

void Matcher::advance(Token token) {
  const GrammarVocabulary& vocabulary = *grammar_->vocabulary;
  ++position_.tokens;
  if (!position_.forced.empty()) {
    position_.forced = position_.forced.subspan(1);
  } else if (position_.reasoning == Reasoning::open) {
    const std::string_view end = vocabulary.reasoning_end;
    for (const char byte : vocabulary.tokenizer->token_bytes(token)) {
      size_t& matched = position_.marker_bytes;
      if (byte != end[matched]) matched = 0;  // the marker's first byte occurs in it only once
      if (byte == end[matched] && ++matched == end.size()) {
        position_.forced = vocabulary.answer_start;
        position_.reasoning = Reasoning::absent;
        return;
      }
    }
  } else if (position_.reasoning == Reasoning::optional && std::ranges::count(vocabulary.reasoning_start, token) > 0) {
    position_.reasoning = Reasoning::open;
  } else {
    position_.reasoning = Reasoning::absent;
    if (!parser_->AcceptToken(token)) fail("it does not allow token {}", token);
    ++position_.parsed_tokens;
    for (const char byte : vocabulary.tokenizer->token_bytes(token)) position_.last_byte = byte;
  }
}

void Matcher::rewind(const Position& earlier) {
  if (const int count = position_.parsed_tokens - earlier.parsed_tokens; count > 0) parser_->Rollback(count);
  position_ = earlier;
}

bool Matcher::is_whole_match() const {
  return position_.forced.empty() && position_.reasoning != Reasoning::open && parser_->IsCompleted();
}

bool Matcher::append_mask(std::vector<uint32_t>& masks) {
  const GrammarVocabulary& vocabulary = *grammar_->vocabulary;
  const size_t words = vocabulary.reasoning_masks.front().size();
  masks.resize(masks.size() + words);
  const std::span mask = std::span(masks).last(words);
  if (!position_.forced.empty()) {
    allow_token(mask, position_.forced.front());
  } else if (position_.reasoning == Reasoning::open) {
    std::ranges::copy(vocabulary.reasoning_masks[position_.marker_bytes], mask.begin());
  } else {
    fill_from_parser(*parser_, mask);
    const size_t lead = std::min(kNarrowLeadBytes.find(position_.last_byte), kNarrowLeadBytes.size());
    std::ranges::transform(mask, vocabulary.utf8_masks[lead], mask.begin(), std::bit_and());
  }
  if (const int used = vocabulary.index.GetVocabSize() % 32; used > 0) mask.back() &= (1u << used) - 1;
  if (position_.reasoning == Reasoning::optional && !vocabulary.reasoning_start.empty()) {
    allow_token(mask, vocabulary.reasoning_start.front());
  }

  const bool may_end = position_.tokens >= min_tokens_;
  if (!may_end) {
    for (const Token token : ending_tokens_) forbid_token(mask, token);
  }
  if (std::ranges::all_of(mask, [](uint32_t word) { return word == 0; })) {
    masks.resize(masks.size() - words);
    return false;
  }
  if (may_end && is_whole_match()) {
    for (const Token token : ending_tokens_) allow_token(mask, token);
  }
  return true;
}

}  // namespace talus
