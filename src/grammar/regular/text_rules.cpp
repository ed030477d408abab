#include "grammar/regular/text_rules.h"

#include <algorithm>
#include <map>
#include <span>

#include "base/utf8.h"

namespace talus {
namespace {

// A class such as \p{L} takes thousands of states in UTF-8, so all of its uses share one rule.
constexpr size_t kMaxInlineRanges = 32;

// The sorted `branches` have their first `matched` bytes in common.
RuleId trie_node(Rules& rules, std::span<const Branch> branches, size_t matched) {
  std::vector<Production> alternatives;
  for (size_t count = 0; !branches.empty(); branches = branches.subspan(count)) {
    const std::string_view rest = std::string_view(branches[0].first).substr(matched);
    const auto shares_character = [&](const Branch& other) {
      return std::string_view(other.first).substr(matched).starts_with(first_character(rest));
    };
    count = rest.empty() ? 1 : std::ranges::partition_point(branches, shares_character) - branches.begin();
    if (count == 1) {
      alternatives.push_back(Production::text(rest) + branches[0].second);
      continue;
    }
    const std::string_view last = std::string_view(branches[count - 1].first).substr(matched);
    size_t common = std::ranges::mismatch(rest, last).in1 - rest.begin();
    while (common < rest.size() && (rest[common] & 0xC0) == 0x80) --common;  // to the start of a character
    alternatives.push_back(Production::text(rest.substr(0, common)) +
                           Production::rule(trie_node(rules, branches.first(count), matched + common)));
  }
  return rules.define(std::move(alternatives));
}

}  // namespace

std::vector<Production> plain_spelling(Rules& rules, const CharacterSet& set) {
  CharacterSet inlined = set & ~CharacterSet::between(0xD800, 0xDFFF);  // UTF-8 has no surrogates
  std::vector<Production> ways;
  if (inlined.ranges().size() > kMaxInlineRanges) {
    const CharacterSet ascii = CharacterSet::between(0, 0x7F);
    const CharacterSet shared = inlined & ~ascii;
    // A rule that has no other rule in it would be copied back into its users.
    if (!shared.empty()) {
      ways.push_back(Production::rule(rules.define({Production::rule(rules.define({Production::character(shared)}))})));
    }
    inlined = inlined & ascii;
  }
  if (!inlined.empty()) ways.push_back(Production::character(inlined));
  return ways;
}

RuleId automaton_rule(Rules& rules, const Automaton& automaton, const Spelling& spell, const Production& end) {
  std::vector<std::optional<RuleId>> state_rules(automaton.states().size());
  for (const int state : automaton.post_order()) {
    const auto& [accepts, edges] = automaton.states()[state];
    std::map<int, std::vector<CharacterSet::Range>> by_target;
    for (const Automaton::Edge& edge : edges) by_target[edge.target].emplace_back(edge.first, edge.last);
    std::vector<Production> alternatives;
    if (accepts) alternatives.push_back(end);
    for (const auto& [target, ranges] : by_target) {
      if (!state_rules[target]) state_rules[target] = rules.declare();  // the edge closes a loop
      const bool is_last = automaton.states()[target].edges.empty();
      const Production rest = is_last ? end : Production::rule(*state_rules[target]);
      for (const Production& way : spell(CharacterSet(ranges))) alternatives.push_back(way + rest);
    }
    if (state_rules[state]) {
      for (Production& alternative : alternatives) rules.add(*state_rules[state], std::move(alternative));
    } else {
      state_rules[state] = rules.define(std::move(alternatives));
    }
  }
  return *state_rules[0];
}

RuleId automaton_rule(Rules& rules, const Automaton& automaton) {
  return automaton_rule(rules, automaton, [&](const CharacterSet& set) { return plain_spelling(rules, set); }, {});
}

RuleId trie_rule(Rules& rules, std::vector<Branch> branches) {
  std::ranges::stable_sort(branches, {}, &Branch::first);
  const auto same = [](const Branch& a, const Branch& b) {
    return a.first == b.first && a.second.ebnf == b.second.ebnf;
  };
  branches.erase(std::unique(branches.begin(), branches.end(), same), branches.end());
  return trie_node(rules, branches, 0);
}

}  // namespace talus
