#include "text/parsers/argument_types.h"

#include "text/chat/conversation.h"
#include "text/jinja/print.h"
#include "text/jinja/strings.h"

namespace talus::parsers {
namespace {

using jinja::Type;
using jinja::Value;

Value member_of(const Value& object, std::string_view key) {
  const Value* found = object.is(Type::dict) ? jinja::find_member(object.members(), Value::string(key)) : nullptr;
  return found != nullptr ? *found : Value();
}

jinja::Items one_or_many(const Value& value) {
  if (value.is(Type::undefined)) return {};
  return value.is(Type::list) ? value.items() : jinja::Items{value};
}

// The value of a keyword in the schema, or else in the first of its alternatives that has it.
Value find_keyword(const Value& schema, std::string_view wanted) {
  if (Value own = member_of(schema, wanted); !own.is(Type::undefined)) return own;
  for (const char* keyword : {"anyOf", "oneOf", "allOf"}) {
    for (const Value& option : one_or_many(member_of(schema, keyword))) {
      if (Value found = find_keyword(option, wanted); !found.is(Type::undefined)) return found;
    }
  }
  return {};
}

}  // namespace

ArgumentType::ArgumentType(const Value& schema) : schema_(schema), allowed_(allowed_by(schema)) {}

ArgumentType ArgumentType::member(const std::string& key) const {
  const Value listed = member_of(find_keyword(schema_, "properties"), key);
  return ArgumentType(listed.is(Type::undefined) ? find_keyword(schema_, "additionalProperties") : listed);
}

ArgumentType ArgumentType::item() const { return ArgumentType(find_keyword(schema_, "items")); }

unsigned ArgumentType::type_of(const Value& value) {
  if (value.is_text()) return kString;
  if (value.is_number()) return value.is(Type::boolean) ? kBoolean : kNumber;
  if (value.is(Type::list)) return kArray;
  return value.is(Type::dict) ? kObject : kNull;
}

unsigned ArgumentType::allowed_by(const Value& schema) {
  constexpr std::pair<std::string_view, unsigned> kNames[] = {
      {"string", kString}, {"integer", kNumber}, {"number", kNumber}, {"boolean", kBoolean},
      {"null", kNull},     {"array", kArray},    {"object", kObject}};
  unsigned allowed = 0;
  for (const Value& named : one_or_many(member_of(schema, "type"))) {
    for (const auto& [name, type] : kNames) allowed |= named.is_text() && named.text() == name ? type : 0;
  }
  for (const Value& choice : one_or_many(member_of(schema, "enum"))) allowed |= type_of(choice);
  for (const char* keyword : {"anyOf", "oneOf", "allOf"}) {
    for (const Value& option : one_or_many(member_of(schema, keyword))) allowed |= allowed_by(option);
  }
  return allowed;
}

std::string ArgumentType::encode(std::string_view text) const {
  std::string_view bare = jinja::strip(text, jinja::Side::both);
  if ((allowed_ & kBoolean) != 0 && (bare == "True" || bare == "False")) bare = bare == "True" ? "true" : "false";
  if (!may_be_string() && bare == "None") bare = "null";
  const Value parsed = chat::try_parse_value(bare);
  const bool is_json =
      !parsed.is(Type::undefined) && ((allowed_ & kString) == 0 || (type_of(parsed) & allowed_) > kString);
  return is_json ? std::string(bare) : '"' + escape_json(text) + '"';
}

ToolSchemas::ToolSchemas(const Json* tools) : tools_(tools != nullptr ? chat::to_value(*tools) : Value()) {}

ArgumentType ToolSchemas::arguments_of(const std::string& tool) const {
  for (const Value& entry : one_or_many(tools_)) {
    const Value function = member_of(entry, "function"), name = member_of(function, "name");
    if (name.is_text() && name.text() == tool) return ArgumentType(member_of(function, "parameters"));
  }
  return ArgumentType();
}

std::string escape_json(std::string_view text) {
  const std::string quoted = jinja::to_json(Value::string(text));
  return quoted.substr(1, quoted.size() - 2);
}

}  // namespace talus::parsers
