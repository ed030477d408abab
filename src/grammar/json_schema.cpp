#include "grammar/json_schema.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/utf8.h"

namespace talus {
namespace {

using Keywords = std::initializer_list<std::string_view>;

constexpr auto kIgnoredKeywords = std::to_array<std::string_view>(
    {"not", "if", "dependencies", "dependentRequired", "dependentSchemas", "uniqueItems", "contains"});
// Of these, XGrammar reads the first that a schema has, and nothing else in that schema.
constexpr auto kOverridingKeywords =
    std::to_array<std::string_view>({"$ref", "const", "enum", "anyOf", "oneOf", "allOf"});

bool is_among(std::string_view word, Keywords words) { return std::ranges::find(words, word) != words.end(); }

bool has_any(const Json& schema, Keywords keywords) {
  return std::ranges::any_of(keywords, [&](std::string_view keyword) { return schema.contains(std::string(keyword)); });
}

// Whether the keyword says more of a value than which type it has.
bool is_assertion(std::string_view keyword) {
  return std::ranges::count(kOverridingKeywords, keyword) > 0 ||
         is_among(keyword, {"properties", "required", "patternProperties", "propertyNames", "minProperties",
                            "maxProperties", "items", "prefixItems", "minItems", "maxItems", "pattern", "minLength",
                            "maxLength", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"});
}

// Calls `visit` on a schema, or a list of them, and then on every schema inside.
template <class Visit>
void for_each_schema(Json& schema, const Visit& visit) {
  if (schema.is_array()) {
    for (Json& item : schema) for_each_schema(item, visit);
  }
  if (!schema.is_object()) return;
  visit(schema);
  for (auto member = schema.begin(); member != schema.end(); ++member) {
    if (is_among(member.key(), {"properties", "patternProperties", "$defs", "definitions"})) {
      for (Json& inner : *member) for_each_schema(inner, visit);
    } else if (!is_among(member.key(), {"const", "enum", "default", "examples"})) {
      for_each_schema(*member, visit);
    }
  }
}

// XGrammar keeps raw quotes and control characters out of a string only if its pattern is printable ASCII.
std::string with_ascii_escapes(std::string_view pattern) {
  std::string result;
  for (bool escaped = false; !pattern.empty(); pattern.remove_prefix(character_length(pattern[0]))) {
    const int32_t code = first_code_point(pattern);
    result +=
        code >= ' ' && code <= '~' ? std::string(1, pattern[0]) : fmt::format("{}u{{{:x}}}", escaped ? "" : "\\", code);
    escaped = !escaped && code == '\\';
  }
  return result;
}

class SchemaRewriter {
 public:
  explicit SchemaRewriter(bool exact) : exact_(exact) {}

  void operator()(Json& schema) const {
    for (const std::string_view keyword : kIgnoredKeywords) {
      if (schema.value(std::string(keyword), Json(false)) != false) cannot_enforce(keyword);
    }
    const auto* overriding =
        std::ranges::find_if(kOverridingKeywords, [&](auto word) { return has_any(schema, {word}); });
    if (overriding == kOverridingKeywords.end()) {
      if (auto* pattern = schema.contains("pattern") ? schema["pattern"].get_ptr<std::string*>() : nullptr) {
        *pattern = with_ascii_escapes(*pattern);
      }
      open_bare_containers(schema);
      list_required_properties(schema);
    } else if (*overriding == "$ref") {
      for (const auto& member : schema.items()) {
        if (member.key() != "$ref" && is_assertion(member.key())) cannot_enforce(member.key(), " beside '$ref'");
      }
    } else if (overriding->ends_with("Of")) {
      narrow_branches(schema, std::string(*overriding));
    }
  }

 private:
  void cannot_enforce(std::string_view keyword, std::string_view where = "") const {
    if (exact_) fail("the schema keyword '{}' cannot be enforced{}", keyword, where);
  }

  // XGrammar would keep these empty.
  static void open_bare_containers(Json& schema) {
    if (has_any(schema, {"minItems", "maxItems"}) && !has_any(schema, {"items", "prefixItems", "unevaluatedItems"})) {
      schema["items"] = true;
    }
    if ((schema.value("required", Json()).is_array() || has_any(schema, {"minProperties", "maxProperties"})) &&
        !has_any(schema, {"properties", "patternProperties", "propertyNames", "additionalProperties",
                          "unevaluatedProperties"})) {
      schema["additionalProperties"] = true;
    }
  }

  // XGrammar requires only what "properties" lists.
  void list_required_properties(Json& schema) const {
    const Json required = schema.value("required", Json());
    if (!required.is_array() || (schema.contains("properties") && !schema["properties"].is_object())) return;
    const Json unlisted = schema.value("additionalProperties", Json(true));
    for (const Json& item : required) {
      const auto* name = item.get_ptr<const std::string*>();
      if (name == nullptr || (schema.contains("properties") && schema["properties"].contains(*name))) continue;
      if (unlisted == false || has_any(schema, {"patternProperties"})) {
        cannot_enforce("required", " for a name that 'properties' lacks");
      } else {
        schema["properties"][*name] = unlisted;
      }
    }
  }

  // What stands beside the branches holds for each of them. It also stays, since a reference may point into it.
  void narrow_branches(Json& schema, const std::string& keyword) const {
    if (!schema[keyword].is_array()) return;
    Json shared = Json::object();
    for (const auto& member : schema.items()) {
      const bool applies = is_assertion(member.key()) || is_among(member.key(), {"type", "additionalProperties"});
      if (applies && member.key() != keyword) shared[member.key()] = member.value();
    }
    for (Json& branch : schema[keyword]) narrow(branch, shared);
  }

  // Adds the assertions of `outer` to `inner`.
  void narrow(Json& inner, const Json& outer) const {
    if (inner == true) inner = outer;
    if (!inner.is_object() || !outer.is_object() || has_any(inner, {"const", "enum"})) return;
    const bool is_closed = inner.value("additionalProperties", Json()) == false;
    for (const auto& member : outer.items()) {
      const std::string& keyword = member.key();
      const Json& value = member.value();
      if (!inner.contains(keyword)) {
        if (is_closed && keyword == "properties") continue;
        inner[keyword] = value;
      } else if (Json& own = inner[keyword]; keyword == "required" && own.is_array() && value.is_array()) {
        own.insert(own.end(), value.begin(), value.end());
      } else if (keyword == "properties" && own.is_object() && value.is_object()) {
        own = merged_properties(own, value, is_closed);
      } else if (own != value && is_assertion(keyword)) {
        cannot_enforce(keyword, " both in a branch and beside it");
      }
    }
  }

  // The outer ones come first, unless the inner schema `is_closed` to them.
  Json merged_properties(Json& inner, const Json& outer, bool is_closed) const {
    Json merged = is_closed ? Json::object() : outer;
    for (const auto& member : inner.items()) {
      if (outer.contains(member.key())) narrow(member.value(), outer[member.key()]);
      merged[member.key()] = member.value();
    }
    return merged;
  }

  bool exact_;
};

}  // namespace

void rebase_references(Json& schema, std::string_view place) {
  for_each_schema(schema, [&](Json& inner) {
    auto* reference = inner.contains("$ref") ? inner["$ref"].get_ptr<std::string*>() : nullptr;
    if (reference != nullptr && reference->starts_with('#')) reference->replace(0, 1, place);
  });
}

std::string enforceable_schema(std::string_view text, bool exact) {
  Json schema = parse_json(text);
  for_each_schema(schema, SchemaRewriter(exact));
  return dump_json(schema);
}

}  // namespace talus
