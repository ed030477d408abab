#include "grammar/schema/text_languages.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "grammar/regular/regex.h"
#include "grammar/schema/formats.h"

namespace talus {
namespace {

Automaton text_automaton(const TextClaim& claim) {
  const Automaton matches = claim.is_format
                                ? whole_matches(format_regex(claim.source).value())
                                : search_matches(claim.source, claim.holds ? Dialects::both : Dialects::either);
  return claim.holds ? matches : ~matches;
}

const char* keyword_of(const TextClaim& claim) { return claim.is_format ? "format" : "pattern"; }

}  // namespace

const Automaton* TextLanguages::find(const TextClaim& claim, std::vector<Gap>& gaps) {
  const auto [entry, is_new] = known_.try_emplace(claim);
  try {
    if (is_new) entry->second = text_automaton(claim);
  } catch (const Error& error) {
    entry->second = error.what();
  }
  if (const auto* reason = std::get_if<std::string>(&entry->second)) gaps.push_back({keyword_of(claim), *reason});
  return std::get_if<Automaton>(&entry->second);
}

const Automaton& TextLanguages::strings_of(const Shape& shape, std::vector<Gap>& gaps) {
  StringLimits limits{shape.texts, shape.length};
  std::ranges::stable_sort(limits.texts, {}, &TextClaim::is_format);
  for (const Json* value : shape.excluded_values) {
    if (value->is_string()) limits.excluded.push_back(text_of(*value, "enum"));
  }
  const auto [entry, is_new] = strings_.try_emplace(limits);
  auto& [strings, own_gaps] = entry->second;
  if (is_new) strings = make_strings(limits, own_gaps);
  gaps.insert(gaps.end(), own_gaps.begin(), own_gaps.end());
  return strings;
}

Automaton TextLanguages::make_strings(const StringLimits& limits, std::vector<Gap>& gaps) {
  Automaton strings = Automaton::any_text();
  const auto narrow = [&](const char* keyword, const auto& narrowed) {
    try {
      strings = narrowed();
    } catch (const Error& error) {
      gaps.push_back({keyword, error.what()});
    }
  };
  for (const TextClaim& claim : limits.texts) {
    const Automaton* language = find(claim, gaps);
    if (language == nullptr) continue;
    narrow(keyword_of(claim), [&] {
      const Automaton both = strings & *language;
      // A format is only advice, and yields to a pattern that contradicts it, as zod's for a time without a zone does.
      return claim.is_format && claim.holds && both.empty() ? strings : both;
    });
  }
  if (!limits.excluded.empty()) narrow("not", [&] { return strings & ~Automaton::one_of(limits.excluded); });
  const CountRange& length = limits.length;
  if (length.least > 0) narrow("minLength", [&] { return strings.with_length(length.least, std::nullopt); });
  if (length.limit()) narrow("maxLength", [&] { return strings.with_length(0, length.limit()); });
  return strings;
}

}  // namespace talus
