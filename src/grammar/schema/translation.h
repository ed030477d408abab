#pragma once

#include <optional>
#include <string>
#include <vector>

#include "grammar/grammar.h"

namespace talus {

struct Translation {
  std::string ebnf;
  std::vector<std::string> left_out;  // one line for each thing that is not enforced
};

// The spec in XGrammar's EBNF. Absent if XGrammar is to read the spec itself: a grammar, or a regex that has no small
// automaton. Throws Error for a schema that is malformed, accepts nothing, or is strict and cannot be enforced.
// Time and memory can be exponential in the spec's size.
std::optional<Translation> translate(const GrammarSpec& spec);

}  // namespace talus
