#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "grammar/schema/numbers.h"

// The values of a schema's keywords. Those that read one throw Error if it has the wrong form.
namespace talus {

// JSON Schema's types, as bits. A number is either an integer or a fraction.
using TypeSet = unsigned;
enum : TypeSet {
  kNullType = 1,
  kBooleanType = 2,
  kIntegerType = 4,
  kFractionType = 8,
  kStringType = 16,
  kArrayType = 32,
  kObjectType = 64,
  kNumberTypes = kIntegerType | kFractionType,
  kAllTypes = 127
};
TypeSet type_of(const Json& value);
TypeSet read_types(const Json& type);

// Null if the schema lacks it. A keyword whose value is null counts as absent, except for `const`.
const Json* find_keyword(const Json& schema, std::string_view name);
bool has_keyword(const Json& schema, std::initializer_list<std::string_view> names);
bool is_among(std::string_view word, std::initializer_list<std::string_view> words);

// `keyword` is for the error.
std::span<const std::pair<const std::string, Json>> members_of(const Json& object, std::string_view keyword = "");
std::span<const Json> items_of(const Json& array, std::string_view keyword);
const std::string& text_of(const Json& value, std::string_view keyword);

// No reply is this long, so larger counts are cut to it.
constexpr int kEndlessCount = 1 << 30;
int count_of(const Json& value, std::string_view keyword);

long double number_of(const Json& value, std::string_view keyword);
// The bounds of `minimum`, `maximum` and their exclusive forms, in any draft's spelling, and `multipleOf`.
NumberLimits read_number_limits(const Json& schema);

// The schemas of an array's leading items and of the rest, in any draft's spelling.
struct ItemSchemas {
  std::span<const Json> leading;
  const Json* rest = nullptr;
};
ItemSchemas read_item_schemas(const Json& schema);

// As `const` and `enum` compare: 1 equals 1.0, and the order of members means nothing.
bool same_value(const Json& a, const Json& b);

}  // namespace talus
