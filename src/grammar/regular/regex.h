#pragma once

#include <string_view>

#include "grammar/regular/automaton.h"
#include "grammar/regular/regex_parser.h"

// Regexes as automata. Both functions throw Error for one that is malformed, not regular or too large.
namespace talus {

// The texts that match from end to end.
Automaton whole_matches(std::string_view regex);

// The texts in which a search finds a match.
Automaton search_matches(std::string_view regex, Dialects dialects);

}  // namespace talus
