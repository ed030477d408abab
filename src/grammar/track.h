#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "base/token.h"
#include "grammar/grammar.h"

namespace xgrammar {
class GrammarMatcher;
}

namespace talus {

// Follows tokens through one grammar. Until it has taken one, it answers without running the parser.
class Track {
 public:
  explicit Track(std::shared_ptr<const Grammar> grammar);
  Track(const Track&) = delete;
  ~Track();

  // Returns false, and changes nothing, if the grammar forbids the token.
  bool accept(Token token);
  size_t size() const { return tokens_.size(); }
  void rewind(size_t size);
  // For after ParserInterrupted. A new parser takes the tokens again.
  void drop_parser();

  bool is_whole_match();
  // Adds the tokens that may come next.
  void allow_next(std::span<uint32_t> mask);

 private:
  xgrammar::GrammarMatcher& parser();

  const std::shared_ptr<const Grammar> grammar_;
  std::unique_ptr<xgrammar::GrammarMatcher> parser_;
  std::vector<Token> tokens_;
  std::vector<uint32_t> next_;  // the parser's last mask
};

}  // namespace talus
