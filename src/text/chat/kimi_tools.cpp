#include "text/chat/kimi_tools.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>
#include <vector>

#include "base/error.h"
#include "text/jinja/print.h"

namespace talus::chat {
namespace {

using jinja::Type;
using jinja::Value;

// Every line is indented, so this bounds how much longer than the request the text can be.
constexpr size_t kMaxTypeScriptIndent = 32;

const Value* keyword_of(const Value& schema, const char* name) {
  return schema.is(Type::dict) ? jinja::find_member(schema.members(), Value::string(name)) : nullptr;
}

// Null is the same as absent.
const Value* setting_of(const Value& schema, const char* name) {
  const Value* value = keyword_of(schema, name);
  return value != nullptr && !value->is(Type::none) ? value : nullptr;
}

template <class Spell>
std::string union_of(const Value& options, Spell spell) {
  std::vector<std::string> spelled;
  for (const Value& option : options.items()) spelled.push_back(spell(option));
  return fmt::format("{}", fmt::join(spelled, " | "));
}

// Empty, or whole lines.
std::string description_comment(const Value& described, const std::string& indent) {
  const Value* description = keyword_of(described, "description");
  if (description == nullptr || !description->truth()) return {};
  std::string comment;
  bool at_line_start = true;
  for (const char letter : description->text()) {
    if (at_line_start && letter != '\n') comment += indent + "// ";
    comment += letter;
    at_line_start = letter == '\n';
  }
  return comment + '\n';
}

// The description, then the bounds that suit the schema's type.
std::string schema_comment(const Value& schema, const std::string& indent) {
  const Value* type = keyword_of(schema, "type");
  const bool is_plain = type != nullptr && type->is_text() && keyword_of(schema, "$ref") == nullptr &&
                        keyword_of(schema, "anyOf") == nullptr && keyword_of(schema, "enum") == nullptr;
  constexpr std::pair<std::string_view, const char*> kBounds[] = {
      {"string", "maxLength"}, {"string", "minLength"}, {"string", "pattern"},
      {"number", "maximum"},   {"number", "minimum"},   {"integer", "maximum"},
      {"integer", "minimum"},  {"array", "maxItems"},   {"array", "minItems"}};
  std::vector<std::string> bounds;
  for (const auto& [owner, name] : kBounds) {
    const Value* bound = is_plain && type->text() == owner ? keyword_of(schema, name) : nullptr;
    if (bound != nullptr) bounds.push_back(fmt::format("{}: {}", name, jinja::str(*bound)));
  }
  return description_comment(schema, indent) +
         (bounds.empty() ? "" : fmt::format("{}// {}\n", indent, fmt::join(bounds, ", ")));
}

std::string braced(const std::vector<std::string>& fields, const std::string& indent) {
  return fields.empty() ? "{}" : fmt::format("{{\n{}\n{}}}", fmt::join(fields, ",\n"), indent);
}

// One function, with the interfaces that its parameters refer to. Throws Error for a schema that it cannot spell.
class TypeScriptFunction {
 public:
  std::string declare(const Value& function) {
    const Value* given = setting_of(function, "parameters");
    const Value parameters = given != nullptr ? *given : Value::dict({});
    std::string argument = object_type(parameters, ""), text;
    if (refers_to_root_) {
      argument = "parameters";
      text = "interface parameters " + braced(fields(parameters, "  ", false), "") + '\n';
    }
    for (const auto& [name, schema] : jinja::Members(definitions_)) {  // a copy, since spelling one may add more
      text += fmt::format("{}interface {} {}\n", description_comment(schema, ""), name.text(), type(schema, ""));
    }
    return fmt::format("{}{}type {} = (_: {}) => any;\n", text, description_comment(function, ""),
                       keyword_of(function, "name")->text(), argument);
  }

 private:
  std::string type(const Value& schema, const std::string& indent) {
    if (indent.size() > kMaxTypeScriptIndent) fail("a schema nests too deeply");
    if (schema.is(Type::boolean)) return schema.truth() ? "any" : "null";
    if (schema.members().empty()) return "any";
    if (const Value* reference = keyword_of(schema, "$ref")) return referred_name(reference->text());
    if (const Value* options = keyword_of(schema, "anyOf")) {
      return union_of(*options, [&](const Value& option) { return type(option, indent); });
    }
    if (const Value* choices = keyword_of(schema, "enum")) {
      return union_of(*choices, [](const Value& choice) {
        return choice.is_text() ? '"' + choice.text() + '"' : jinja::str(choice);
      });
    }
    const Value* named = keyword_of(schema, "type");
    if (named == nullptr) fail("a schema has no type");
    if (named->is(Type::list)) return union_of(*named, bare_type);
    if (named->text() == "object") return object_type(schema, indent);
    return named->text() == "array" ? array_type(schema, indent) : bare_type(*named);
  }

  static std::string bare_type(const Value& named) {
    const std::string& name = named.text();
    if (name == "integer") return "number";
    if (name == "object") return "{}";
    return name == "array" ? "Array<any>" : name;
  }

  std::string referred_name(std::string_view reference) {
    if (reference == "#") {
      refers_to_root_ = true;
      return "parameters";
    }
    std::string name(reference.substr(reference.rfind('/') + 1));
    if (!reference.starts_with("#/$defs/") || !defined_.contains(name)) fail("a reference leads nowhere");
    return name;
  }

  std::string array_type(const Value& schema, const std::string& indent) {
    const Value* items = keyword_of(schema, "items");
    if (items == nullptr || !items->truth()) return "Array<any>";
    const std::string inner = indent + "  ", comment = schema_comment(*items, inner);
    if (comment.empty()) return fmt::format("Array<{}>", type(*items, indent));
    return fmt::format("Array<\n{}{}{}\n{}>", comment, inner, type(*items, inner), indent);
  }

  std::string object_type(const Value& schema, const std::string& indent) {
    if (const Value* definitions = setting_of(schema, "$defs")) {
      for (const auto& definition : definitions->members()) {
        if (defined_.insert(definition.first.text()).second) definitions_.push_back(definition);
      }
    }
    const std::string inner = indent + "  ";
    std::vector<std::string> lines = fields(schema, inner, true);
    if (const Value* others = setting_of(schema, "additionalProperties")) {
      const bool are_barred = others->is(Type::boolean) && !others->truth();
      lines.push_back(fmt::format("{}[k: string]: {}", inner, are_barred ? "never" : type(*others, inner)));
    }
    return braced(lines, indent);
  }

  std::vector<std::string> fields(const Value& schema, const std::string& indent, bool required_first) {
    const Value* properties = keyword_of(schema, "properties");
    if (properties == nullptr) return {};
    std::set<std::string_view> required;
    if (const Value* names = keyword_of(schema, "required")) {
      for (const Value& name : names->items()) required.insert(name.text());
    }
    std::vector<std::string> first, last;
    for (const auto& [name, property] : properties->members()) {
      std::string field = schema_comment(property, indent);
      if (const Value* usual = setting_of(property, "default")) {
        field +=
            fmt::format("{}// Default: {}\n", indent, usual->is_number() ? jinja::str(*usual) : jinja::to_json(*usual));
      }
      const bool is_optional = !required.contains(name.text());
      field += fmt::format("{}{}{}: {}", indent, name.text(), is_optional ? "?" : "", type(property, indent));
      (is_optional && required_first ? last : first).push_back(std::move(field));
    }
    first.insert(first.end(), last.begin(), last.end());
    return first;
  }

  jinja::Members definitions_;
  std::set<std::string> defined_;  // their names
  bool refers_to_root_ = false;
};

}  // namespace

Value with_sorted_keys(const Value& value) {
  if (value.is(Type::list)) {
    jinja::Items items = value.items();
    std::ranges::transform(items, items.begin(), with_sorted_keys);
    return Value::list(std::move(items));
  }
  if (!value.is(Type::dict)) return value;
  jinja::Members members = value.members();
  for (auto& [key, member] : members) member = with_sorted_keys(member);
  std::ranges::sort(members,
                    [](const auto& left, const auto& right) { return left.first.text() < right.first.text(); });
  return Value::dict(std::move(members));
}

std::optional<std::string> declare_in_typescript(const jinja::Items& tools) {
  try {
    std::string text = "# Tools\n\n## functions\nnamespace functions {\n";
    for (const Value& tool : tools) text += TypeScriptFunction().declare(*keyword_of(tool, "function"));
    return text + "}\n";
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace talus::chat
