#include "grammar/schema/keywords.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"

namespace talus {

TypeSet type_of(const Json& value) {
  if (value.is_number()) return std::floor(value.get<double>()) == value.get<double>() ? kIntegerType : kFractionType;
  if (value.is_structured()) return value.is_array() ? kArrayType : kObjectType;
  return value.is_string() ? kStringType : value.is_boolean() ? kBooleanType : kNullType;
}

TypeSet read_types(const Json& type) {
  constexpr std::pair<std::string_view, TypeSet> kNames[] = {
      {"null", kNullType},     {"boolean", kBooleanType}, {"integer", kIntegerType}, {"number", kNumberTypes},
      {"string", kStringType}, {"array", kArrayType},     {"object", kObjectType}};
  if (type.is_array()) {
    TypeSet types = 0;
    for (const Json& item : type) types |= read_types(item);
    return types;
  }
  for (const auto& [name, types] : kNames) {
    if (name == text_of(type, "type")) return types;
  }
  fail("'type' cannot be '{:.100}'", text_of(type, "type"));
}

const Json* find_keyword(const Json& schema, std::string_view name) {
  if (!schema.is_object()) return nullptr;
  for (const auto& [key, value] : members_of(schema)) {
    if (key == name) return value.is_null() && name != "const" ? nullptr : &value;
  }
  return nullptr;
}

bool has_keyword(const Json& schema, std::initializer_list<std::string_view> names) {
  return std::ranges::any_of(names, [&](std::string_view name) { return find_keyword(schema, name) != nullptr; });
}

bool is_among(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

std::span<const std::pair<const std::string, Json>> members_of(const Json& object, std::string_view keyword) {
  if (!object.is_object()) fail("'{}' must be an object", keyword);
  const auto& members = object.get_ref<const Json::object_t&>();
  return {members.data(), members.size()};
}

std::span<const Json> items_of(const Json& array, std::string_view keyword) {
  if (!array.is_array()) fail("'{}' must be an array", keyword);
  return array.get_ref<const Json::array_t&>();
}

const std::string& text_of(const Json& value, std::string_view keyword) {
  if (!value.is_string()) fail("'{}' takes strings, not {:.40}", keyword, dump_json(value));
  return value.get_ref<const std::string&>();
}

long double number_of(const Json& value, std::string_view keyword) {
  if (!value.is_number()) fail("'{}' must be a number", keyword);
  return value.get<long double>();
}

int count_of(const Json& value, std::string_view keyword) {
  const long double count = number_of(value, keyword);
  if (count < 0 || type_of(value) != kIntegerType) fail("'{}' must be a whole number that is not negative", keyword);
  return static_cast<int>(std::min<long double>(count, kEndlessCount));
}

NumberLimits read_number_limits(const Json& schema) {
  NumberLimits limits;
  const auto read_side = [&](const char* inclusive, const char* exclusive, auto tighten) {
    const Json* strict = find_keyword(schema, exclusive);
    if (const Json* bound = find_keyword(schema, inclusive)) {
      (limits.*tighten)({number_of(*bound, inclusive), strict != nullptr && *strict == true});  // draft 4 has a flag
    }
    if (strict != nullptr && !strict->is_boolean()) (limits.*tighten)({number_of(*strict, exclusive), true});
  };
  read_side("minimum", "exclusiveMinimum", &NumberLimits::raise_low);
  read_side("maximum", "exclusiveMaximum", &NumberLimits::lower_high);
  if (const Json* divisor = find_keyword(schema, "multipleOf")) {
    if (number_of(*divisor, "multipleOf") <= 0) fail("'multipleOf' must be above 0");
    limits.divisors.push_back({divisor->get<double>()});
  }
  return limits;
}

ItemSchemas read_item_schemas(const Json& schema) {
  const Json* items = find_keyword(schema, "items");
  if (items != nullptr && items->is_array())
    return {items_of(*items, "items"), find_keyword(schema, "additionalItems")};
  const Json* prefix = find_keyword(schema, "prefixItems");
  return {prefix != nullptr ? items_of(*prefix, "prefixItems") : std::span<const Json>(), items};
}

bool same_value(const Json& a, const Json& b) {
  if (a.is_number() && b.is_number()) return a.get<long double>() == b.get<long double>();
  if (a.type() != b.type() || a.size() != b.size()) return false;
  if (a.is_array()) return std::ranges::equal(items_of(a, ""), items_of(b, ""), same_value);
  if (!a.is_object()) return a == b;
  return std::ranges::all_of(members_of(a), [&](const auto& member) {
    const auto other = b.find(member.first);
    return other != b.end() && same_value(member.second, *other);
  });
}

}  // namespace talus
