#include "grammar/regular/rules.h"

#include <fmt/core.h>

#include <utility>

#include "base/utf8.h"

namespace talus {
namespace {

std::string ebnf_character(char32_t code) {
  constexpr std::string_view kSpecial = R"("\[]^-)";
  const char ascii = static_cast<char>(code);
  if (code >= ' ' && code <= '~' && kSpecial.find(ascii) == kSpecial.npos) return {ascii};
  return code <= 0xFFFF ? fmt::format("\\u{:04x}", uint32_t{code}) : fmt::format("\\U{:08x}", uint32_t{code});
}

}  // namespace

Production Production::text(std::string_view text) {
  if (text.empty()) return {};
  std::string ebnf = " \"";
  for (; !text.empty(); text.remove_prefix(character_length(text[0]))) ebnf += ebnf_character(first_code_point(text));
  return {ebnf + '"'};
}

Production Production::character(const CharacterSet& set) {
  std::string ebnf = " [";
  for (const auto& [first, last] : set.ranges()) {
    ebnf += first == last ? ebnf_character(first) : ebnf_character(first) + '-' + ebnf_character(last);
  }
  return {ebnf + ']'};
}

Production Production::rule(RuleId rule) { return {" r" + std::to_string(rule), {rule}}; }

Production Production::repeat(RuleId rule, int least, std::optional<int> most) {
  return {fmt::format(" r{}{{{},{}}}", rule, least, most ? std::to_string(*most) : ""), {rule}};
}

Production Production::operator+(const Production& later) const {
  Production both{ebnf + later.ebnf, uses};
  both.uses.insert(both.uses.end(), later.uses.begin(), later.uses.end());
  return both;
}

RuleId Rules::declare() {
  rules_.emplace_back();
  return static_cast<RuleId>(rules_.size()) - 1;
}

void Rules::add(RuleId rule, Production alternative) {
  const size_t index = alternatives_.size();
  Alternative& added = alternatives_.emplace_back(Alternative{rule, std::move(alternative)});
  rules_[rule].alternatives.push_back(index);
  for (const RuleId used : added.production.uses) {
    if (is_productive(used)) continue;
    rules_[used].waiting.push_back(index);
    ++added.unproductive_uses;
  }
  if (added.unproductive_uses > 0) return;
  for (std::vector<RuleId> news = {rule}; !news.empty();) {
    Rule& productive = rules_[news.back()];
    news.pop_back();
    productive.is_productive = true;
    for (const size_t user : std::exchange(productive.waiting, {})) {
      if (--alternatives_[user].unproductive_uses == 0) news.push_back(alternatives_[user].owner);
    }
  }
}

RuleId Rules::define(std::vector<Production> alternatives) {
  std::string text;
  for (const Production& alternative : alternatives) text += alternative.ebnf + '\n';
  const auto [entry, is_new] = by_text_.try_emplace(std::move(text));
  if (!is_new) return entry->second;
  entry->second = declare();
  for (Production& alternative : alternatives) add(entry->second, std::move(alternative));
  return entry->second;
}

std::string Rules::ebnf(RuleId root) const {
  std::string text = fmt::format("root ::= r{}", root);
  std::vector<bool> is_written(rules_.size());
  for (std::vector<RuleId> pending = {root}; !pending.empty();) {
    const RuleId rule = pending.back();
    pending.pop_back();
    if (is_written[rule]) continue;
    is_written[rule] = true;
    std::string separator = fmt::format("\nr{} ::=", rule);
    for (const size_t index : rules_[rule].alternatives) {
      const auto& [owner, production, unproductive_uses] = alternatives_[index];
      if (unproductive_uses > 0) continue;
      text += std::exchange(separator, " |") + (production.ebnf.empty() ? R"( "")" : production.ebnf);
      pending.insert(pending.end(), production.uses.begin(), production.uses.end());
    }
  }
  return text + '\n';
}

}  // namespace talus
