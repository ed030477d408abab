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

// Follows one choice's output through a grammar. What goes wrong with the grammar becomes failure().
class Matcher {
 public:
  // The sorted `ending_tokens` are allowed wherever the output is a whole match that has `min_tokens` tokens.
  // It makes the first mask, without running the parser.
  Matcher(const Constraint& constraint, std::span<const Token> ending_tokens, int min_tokens);
  Matcher(const Matcher&) = delete;
  ~Matcher();

  // Takes tokens that do not end the reply. Then makes the mask of the next token, and the mask after each of the
  // leading `drafts` that can be followed. If it throws ParserInterrupted, it has taken nothing and may be called
  // again.
  void step(std::span<const Token> tokens, std::span<const Token> drafts);
  void give_up(std::string reason);

  // How many drafts have a mask after them.
  size_t followed_drafts() const { return followed_drafts_; }
  // The masks for a step that verifies so many of those. Empty if the matcher has finished or failed.
  std::span<const uint32_t> masks(size_t drafts) const;
  // Whether the output is a whole match that nothing can extend.
  bool finished() const { return finished_; }
  const std::optional<std::string>& failure() const { return failure_; }

 private:
  // All of the state outside XGrammar's parser.
  struct Position {
    Reasoning reasoning;
    std::span<const Token> forced;  // the rest of a marker, which must come next
    std::span<const Token> opener;  // the rest of the call opener, while the output could still become that
    bool in_call = false;           // the grammar no longer applies
    int line_breaks = 0;            // how many tokens of them may still stand before a call or the answer
    size_t marker_bytes = 0;        // how much of its closing marker the reasoning ends in
    char last_byte = 0;             // of the answer
    int tokens = 0;
    size_t parsed_tokens = 0;  // those that the parser has taken
  };

  void make_masks(std::span<const Token> drafts);
  void advance(Token token);
  void advance_reasoning(Token token);
  bool advance_answer(Token token);
  xgrammar::GrammarMatcher& parser();
  void rewind(const Position& earlier);
  bool is_whole_match();
  // Appends the mask of the present position, unless nothing can extend the output.
  bool append_mask();
  void fill_answer_mask(std::span<uint32_t> mask);

  const Constraint constraint_;
  const std::vector<Token> ending_tokens_;
  const int min_tokens_;
  std::unique_ptr<xgrammar::GrammarMatcher> parser_;  // made when needed, and again after it was interrupted
  std::vector<Token> parsed_;
  Position position_;
  std::vector<uint32_t> masks_;
  size_t followed_drafts_ = 0;
  bool finished_ = false;
  std::optional<std::string> failure_;
};

}  // namespace talus
