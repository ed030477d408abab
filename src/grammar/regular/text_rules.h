#pragma once

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "grammar/regular/automaton.h"
#include "grammar/regular/rules.h"

// Rules for sets of texts. Each rule calls the next one last, so the parser follows one path and its stack stays flat.
namespace talus {

// The ways to write one character of a set.
using Spelling = std::function<std::vector<Production>(const CharacterSet&)>;
std::vector<Production> plain_spelling(Rules& rules, const CharacterSet& set);

// A text of the automaton, and then `end`.
RuleId automaton_rule(Rules& rules, const Automaton& automaton, const Spelling& spell, const Production& end);
RuleId automaton_rule(Rules& rules, const Automaton& automaton);

// One of the texts, and then the production beside it. Texts share the rules of their common prefixes.
using Branch = std::pair<std::string, Production>;
RuleId trie_rule(Rules& rules, std::vector<Branch> branches);

}  // namespace talus
