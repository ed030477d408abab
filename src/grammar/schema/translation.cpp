#include "grammar/schema/translation.h"

#include <nlohmann/json.hpp>
#include <set>

#include "base/error.h"
#include "grammar/regular/regex.h"
#include "grammar/schema/call_patterns.h"
#include "grammar/schema/value_rules.h"

namespace talus {
namespace {

// One grammar, of one schema or of the schemas of several tools.
class JsonGrammar {
 public:
  explicit JsonGrammar(bool compact) : syntax_(rules_, compact) {}

  // `owner` starts each line about the schema. All JSON must outlive the grammar.
  Production schema(const Claims& claims, const Json& document, bool is_strict, const std::string& owner) {
    const References references(document);
    // Each reading allows more than the one before it, and is tried only if that one allows nothing.
    for (const SchemaReading reading : {SchemaReading::customary, SchemaReading::literal, SchemaReading::loose}) {
      if (reading == SchemaReading::loose && is_strict) break;
      SchemaReader reader(references, languages_, reading);
      ValueRules values(syntax_, reader, languages_);
      const RuleId rule = values.write(claims);
      if (!rules_.is_productive(rule)) continue;
      for (const Gap& gap : values.gaps()) {
        const std::string line = fmt::format("the keyword '{}' cannot be enforced, since {}", gap.keyword, gap.reason);
        if (is_strict) throw Error(line);
        left_out_.insert(owner + line);
      }
      if (reading == SchemaReading::loose) {
        left_out_.insert(owner + "no value was found that fits 'not', 'oneOf', 'if', 'contains' and 'unevaluated*'");
      }
      return Production::rule(rule);
    }
    fail("the schema cannot accept any value, as when a minimum exceeds its maximum");
  }

  // A tool that is not strict never fails the request, since an agent cannot mend the tools that others wrote.
  Production arguments(const Json& tool) {
    static const Json any_object = {{"type", "object"}};
    const std::string owner = fmt::format("in the tool '{:.100}', ", text_of(tool.at("name"), "name"));
    const bool is_strict = tool.at("strict") == true;
    const Json& parameters = tool.at("parameters");
    try {
      return schema({{&any_object}, {&parameters}}, parameters, is_strict, owner);
    } catch (const Error& error) {
      if (is_strict) throw Error(owner + error.what());
      left_out_.insert(fmt::format("{}any arguments are allowed: {}", owner, error.what()));
      return schema({{&any_object}}, any_object, true, owner);
    }
  }

  // {"name": ..., "parameters": {...}}
  Production call(const Json& tools) {
    const Production between = syntax_.comma() + syntax_.key("parameters");
    std::vector<Branch> branches;
    for (const Json& tool : tools) {
      branches.emplace_back(dump_json(tool.at("name")), Production::rule(rules_.define({between + arguments(tool)})));
    }
    const Production named = Production::rule(trie_rule(rules_, std::move(branches)));
    return Production::rule(rules_.define({syntax_.open("{") + syntax_.key("name") + named + syntax_.close("}")}));
  }

  Production call_list(const Json& tools, bool allows_several) {
    const Production one = call(tools);
    const RuleId rest = rules_.declare();
    rules_.add(rest, syntax_.close("]"));
    if (allows_several) rules_.add(rest, syntax_.comma() + one + Production::rule(rest));
    return syntax_.open("[") + one + Production::rule(rest);
  }

  Production own_calls(const Json& tools, const CallPattern& pattern) {
    const Production after_name = matches(pattern.after_name);
    std::vector<Branch> branches;
    for (const Json& tool : tools) {
      const Json& name = tool.at("name");
      const Production rest = pattern.has_json_arguments ? after_name + arguments(tool) : after_name;
      branches.emplace_back(pattern.quotes_name ? dump_json(name) : text_of(name, "name"),
                            Production::rule(rules_.define({rest})));
    }
    const Production one = matches(pattern.before_name) + Production::rule(trie_rule(rules_, std::move(branches))) +
                           matches(pattern.after_arguments);
    const RuleId rest = rules_.declare();
    rules_.add(rest, matches(pattern.close));
    if (pattern.between) rules_.add(rest, matches(*pattern.between) + one + Production::rule(rest));
    return matches(pattern.open) + one + Production::rule(rest);
  }

  Translation finish(std::vector<Production> alternatives) {
    return {syntax_.ebnf(rules_.define(std::move(alternatives))), {left_out_.begin(), left_out_.end()}};
  }

 private:
  Production matches(const std::string& regex) {
    return Production::rule(automaton_rule(rules_, whole_matches("(?s)" + regex)));
  }

  Rules rules_;
  JsonSyntax syntax_;
  TextLanguages languages_;
  std::set<std::string> left_out_;
};

Translation translate_choices(const Json& choices) {
  std::vector<Branch> branches;
  for (const Json& choice : choices) branches.push_back({text_of(choice, "choice"), {}});
  Rules rules;
  return {rules.ebnf(trie_rule(rules, std::move(branches)))};
}

// As an automaton, a regex such as (\w+\s?)+ leaves the parser one path to follow, and not one for each way to split
// the text. In this field, a dot also matches a line break.
std::optional<Translation> translate_regex(const std::string& regex) {
  try {
    Rules rules;
    const RuleId root = automaton_rule(rules, whole_matches("(?s)" + regex));
    if (rules.is_productive(root)) return Translation{rules.ebnf(root)};
  } catch (const Error&) {  // XGrammar takes a larger regex, and reports a malformed one
  }
  return std::nullopt;
}

}  // namespace

std::optional<Translation> translate(const GrammarSpec& spec) {
  using enum GrammarSpec::Kind;
  if (spec.kind == ebnf || spec.kind == lark) return std::nullopt;
  if (spec.kind == regex) return translate_regex(spec.text);
  const Json json = parse_json(spec.text);
  if (spec.kind == choice) return translate_choices(json);
  JsonGrammar grammar(spec.compact);
  if (spec.kind == json_schema) return grammar.finish({grammar.schema({{&json}}, json, spec.strict, "")});
  const Json& tools = json.at("tools");
  if (spec.kind == arguments) return grammar.finish({grammar.arguments(tools.at(0))});
  if (spec.kind != own_calls) return grammar.finish({grammar.call_list(tools, spec.kind == calls)});
  std::vector<Production> ways;
  for (const CallPattern& pattern : call_patterns(json.at("format").get<ToolFormat>())) {
    ways.push_back(grammar.own_calls(tools, pattern));
  }
  return grammar.finish(std::move(ways));
}

}  // namespace talus
