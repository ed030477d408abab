#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/token.h"
#include "grammar/grammar.h"

namespace xgrammar {
class GrammarMatcher;
}

namespace talus {

// Follows one choice's output through a grammar. It never throws: what goes wrong becomes failure().
class Matcher {
 public:
  // `constraint` and the sorted `ending_tokens` must outlive it. Those are allowed wherever the output is a whole match
  // that has `min_tokens` tokens.
  Matcher(const Constraint& constraint, std::span<const Token> ending_tokens, int min_tokens);
  Matcher(Matcher&&) noexcept;
  Matcher& operator=(Matcher&&) noexcept;
  ~Matcher();

  // Cuts `drafts` at the first that cannot be followed, and sets `masks` to the tokens allowed now and after each
  // draft. If no token is allowed now, `masks` is left empty and the matcher has finished or failed.
  void fill_masks(std::vector<Token>& drafts, std::vector<uint32_t>& masks);
  // Takes a token that does not end the reply.
  void accept(Token token);

  // Whether the output is a whole match that nothing can extend.
  bool finished() const { return finished_; }
  const std::optional<std::string>& failure() const { return failure_; }

 private:
  // All of the state outside XGrammar's parser.
  struct Position {
    Reasoning reasoning;
    std::span<const Token> forced;  // the rest of a marker, which must come next
    size_t marker_bytes = 0;        // how much of its closing marker the reasoning ends in
    char last_byte = 0;             // of the answer
    int tokens = 0;
    int parsed_tokens = 0;  // those that the parser has taken
  };

  template <class Work>
  void guarded(Work work);
  void advance(Token token);
  void rewind(const Position& earlier);
  bool is_whole_match() const;
  // Appends the mask of the present position, unless nothing can extend the output.
  bool append_mask(std::vector<uint32_t>& masks);

  const Grammar* grammar_;
  std::span<const Token> ending_tokens_;
  int min_tokens_;
  std::unique_ptr<xgrammar::GrammarMatcher> parser_;
  Position position_;
  bool finished_ = false;
  std::optional<std::string> failure_;
};

}  // namespace talus
