#pragma once

#include <map>
#include <string>
#include <variant>
#include <vector>

#include "grammar/regular/automaton.h"
#include "grammar/schema/shape.h"

namespace talus {

// The automata of patterns and formats, each made once. What has none is added to `gaps`, and left out.
class TextLanguages {
 public:
  // Null if it has none.
  const Automaton* find(const TextClaim& claim, std::vector<Gap>& gaps);
  // The strings that fit the shape's patterns, formats, length and excluded values.
  const Automaton& strings_of(const Shape& shape, std::vector<Gap>& gaps);

 private:
  struct StringLimits {
    std::vector<TextClaim> texts;
    CountRange length;
    std::vector<std::string_view> excluded;
    auto operator<=>(const StringLimits&) const = default;
  };

  Automaton make_strings(const StringLimits& limits, std::vector<Gap>& gaps);

  std::map<StringLimits, std::pair<Automaton, std::vector<Gap>>> strings_;
  std::map<TextClaim, std::variant<Automaton, std::string>> known_;  // the automaton, or why there is none
};

}  // namespace talus
