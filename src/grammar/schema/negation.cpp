#include <algorithm>
#include <nlohmann/json.hpp>

#include "grammar/schema/formats.h"
#include "grammar/schema/schema_reader.h"

namespace talus {
namespace {

// How many levels of required members are searched for a conflict, such as the tags of two branches of a union.
constexpr int kProofDepth = 2;

}  // namespace

// A value fails a schema if it fails one of its keywords. This collects a case of the shape for each way to fail.
class SchemaReader::Negation {
 public:
  Negation(SchemaReader& reader, const Shape& shape, const Json& schema)
      : reader_(reader), shape_(shape), schema_(schema) {
    if (const Json* nullable = find("nullable"); nullable != nullptr && *nullable == true) shape_.types &= ~kNullType;
  }

  Shapes cases() && {
    if (find("$ref") != nullptr) fail_reference();
    if (find("$ref") != nullptr && reader_.references_.hide_siblings()) return std::move(cases_);
    // A value of the wrong type has failed already, so the other cases need only cover the right types.
    if (const Json* type = find("type")) {
      add_case(~read_types(*type));
      shape_.types &= read_types(*type);
    }
    fail_values();
    fail_limits();
    if (shape_.types & kArrayType) fail_items();
    if (shape_.types & kObjectType) fail_members();
    fail_logic();
    return std::move(cases_);
  }

 private:
  const Json* find(std::string_view keyword) const { return find_keyword(schema_, keyword); }

  Shape& add_case(TypeSet types) {
    cases_.push_back(shape_);
    cases_.back().types &= types;
    return cases_.back();
  }

  void add_cases(const Shape& shape, const Claims& claims, std::string_view keyword) {
    std::ranges::move(reader_.narrow_by_all(shape, claims, keyword), std::back_inserter(cases_));
  }

  void cannot_negate(std::string_view keyword, TypeSet types) {
    add_case(types).gaps.push_back({std::string(keyword), "it stands under 'not', 'oneOf' or 'if'"});
  }

  void fail_reference() {
    const Json* target = reader_.references_.target(schema_);
    if (target == nullptr) return cannot_negate("$ref", kAllTypes);
    add_cases(shape_, {{target, false}}, "$ref");
  }

  void fail_values() {
    if (const Json* value = find("const")) add_case(kAllTypes).excluded_values.push_back(value);
    if (const Json* values = find("enum")) {
      Shape& other = add_case(kAllTypes);
      for (const Json& value : items_of(*values, "enum")) other.excluded_values.push_back(&value);
    }
  }

  void fail_limits() {
    const auto [low, high, divisors] = read_number_limits(schema_);
    if (low) add_case(kNumberTypes).number.lower_high({low->value, !low->is_exclusive});
    if (high) add_case(kNumberTypes).number.raise_low({high->value, !high->is_exclusive});
    for (const auto& divisor : divisors) add_case(kNumberTypes).number.divisors.push_back({divisor.value, false});
    for (const CountKeywords& keywords : kCountKeywords) {
      if (const Json* least = find(keywords.least)) {
        int& most = keywords.range(add_case(keywords.type)).most;
        most = std::min(most, count_of(*least, keywords.least) - 1);
      }
      if (const Json* most = find(keywords.most)) {
        int& least = keywords.range(add_case(keywords.type)).least;
        least = std::max(least, count_of(*most, keywords.most) + 1);
      }
    }
    if (const Json* pattern = find("pattern")) {
      add_case(kStringType).texts.push_back({text_of(*pattern, "pattern"), false, false});
    }
    const Json* format = reader_.reading_ == SchemaReading::customary ? find("format") : nullptr;
    if (format != nullptr && format_regex(text_of(*format, "format"))) {
      add_case(kStringType).texts.push_back({text_of(*format, "format"), true, false});
    }
  }

  void fail_items() {
    const auto [leading, rest] = read_item_schemas(schema_);
    const auto count = static_cast<int>(leading.size());
    for (int i = 0; i < count; ++i) {
      ArrayShape& array = add_case(kArrayType).array;
      array.size.least = std::max(array.size.least, i + 1);
      array.spans.push_back({i, i + 1, {&leading[i], false}});
    }
    if (rest != nullptr) add_case(kArrayType).array.tallies.push_back({.claim = {rest, false}, .first = count});
    if (const Json* contained = find("contains")) {
      const int least = find("minContains") != nullptr ? count_of(*find("minContains"), "minContains") : 1;
      if (least > 0) add_case(kArrayType).array.tallies.push_back({{contained}, {0, least - 1}});
      if (const Json* most = find("maxContains")) {
        add_case(kArrayType).array.tallies.push_back({{contained}, {count_of(*most, "maxContains") + 1}});
      }
    }
    if (const Json* unique = find("uniqueItems"); unique != nullptr && *unique == true) {
      cannot_negate("uniqueItems", kArrayType);
    }
    if (find("unevaluatedItems") != nullptr) cannot_negate("unevaluatedItems", kArrayType);
  }

  void add_missing_member(std::string_view name) {
    add_case(kObjectType).object.named.emplace_back(name, impossible_claim());
  }

  void add_failing_member(std::string_view name, const Json& schema) {
    ObjectShape& object = add_case(kObjectType).object;
    object.required.push_back(name);
    object.named.emplace_back(name, Claim{&schema, false});
  }

  void fail_members() {
    const bool is_closed = reader_.reading_ == SchemaReading::customary && shape_.object.lists_all_names();
    const std::vector<std::string_view> listed = shape_.object.listed_names();
    const auto may_occur = [&](std::string_view name) { return !is_closed || std::ranges::count(listed, name) > 0; };
    if (const Json* required = find("required"); required != nullptr && !required->is_boolean()) {
      for (const Json& name : items_of(*required, "required")) {
        if (may_occur(text_of(name, "required"))) continue;
        add_missing_member(text_of(name, "required"));
        shape_.types &= ~kObjectType;  // that one case has all of the shape's objects
        return;
      }
      for (const Json& name : *required) add_missing_member(text_of(name, "required"));
    }
    const ObjectShape own{.parts = {{&schema_}}};
    std::vector<std::string_view> names = own.listed_names();
    for (const std::string_view name : listed) {
      if (std::ranges::count(names, name) == 0) names.push_back(name);
    }
    std::vector<Gap> gaps;
    for (const std::string_view name : names) {
      if (!may_occur(name)) continue;
      for (const Claim& claim : reader_.member_claims(own, name, gaps)) add_failing_member(name, *claim.schema);
    }
    if (!gaps.empty()) cannot_negate("patternProperties", kObjectType);
    // These may also be failed by a name that nothing lists.
    for (const char* keyword : {"additionalProperties", "patternProperties"}) {
      if (const Json* rule = find(keyword); rule != nullptr && *rule != true && !rule->empty() && !is_closed) {
        cannot_negate(keyword, kObjectType);
      }
    }
    for (const char* keyword : {"propertyNames", "unevaluatedProperties"}) {
      if (find(keyword) != nullptr) cannot_negate(keyword, kObjectType);
    }
    fail_dependencies();
  }

  void fail_dependencies() {
    for (const char* keyword : {"dependencies", "dependentRequired", "dependentSchemas"}) {
      if (find(keyword) == nullptr) continue;
      for (const auto& [name, consequence] : members_of(*find(keyword), keyword)) {
        Shape present = shape_;
        present.types &= kObjectType;
        present.object.required.push_back(name);
        if (!consequence.is_array()) {
          add_cases(present, {{&consequence, false}}, keyword);
          continue;
        }
        for (const Json& other : consequence) {
          cases_.emplace_back(present).object.named.emplace_back(text_of(other, keyword), impossible_claim());
        }
      }
    }
  }

  Claims branch_claims(std::string_view keyword, bool hold) const {
    Claims claims;
    for (const Json& branch : items_of(*find(keyword), keyword)) claims.push_back({&branch, hold});
    return claims;
  }

  void fail_logic() {
    if (find("allOf") != nullptr) {
      for (const Claim& claim : branch_claims("allOf", false)) add_cases(shape_, {claim}, "allOf");
    }
    if (find("anyOf") != nullptr) add_cases(shape_, branch_claims("anyOf", false), "anyOf");
    if (find("oneOf") != nullptr) {  // none fits, or two do
      add_cases(shape_, branch_claims("oneOf", false), "oneOf");
      const Claims each = branch_claims("oneOf", true);
      for (size_t i = 0; i < each.size(); ++i) {
        for (size_t j = 0; j < i; ++j) add_cases(shape_, {each[j], each[i]}, "oneOf");
      }
    }
    if (const Json* negated = find("not")) add_cases(shape_, {{negated}}, "not");
    if (const Json* condition = find("if")) {
      if (const Json* then = find("then")) add_cases(shape_, {{condition}, {then, false}}, "if");
      if (const Json* otherwise = find("else")) add_cases(shape_, {{condition, false}, {otherwise, false}}, "if");
    }
    for (const char* keyword : {"$dynamicRef", "$recursiveRef"}) {
      if (find(keyword) != nullptr) cannot_negate(keyword, kAllTypes);
    }
  }

  SchemaReader& reader_;
  Shape shape_;  // what the remaining cases start from
  const Json& schema_;
  Shapes cases_;
};

Shapes SchemaReader::negate(const Shape& shape, const Json& schema) {
  if (reading_ == SchemaReading::loose) return {shape};
  SchemaReader& loose = loose_reader();
  const auto is_empty = [&](const Shape& each) { return loose.is_plainly_empty(each, kProofDepth); };
  if (std::ranges::all_of(loose.narrow(shape, {&schema}), is_empty)) return {shape};
  if (shape.values) {
    Shapes checked_later = {shape};
    checked_later[0].value_claims.push_back({&schema, false});
    return checked_later;
  }

  Shapes cases = Negation(*this, shape, schema).cases();
  std::erase_if(cases, is_empty);
  for (Shape& each : cases) {  // a schema that fails evaluates nothing
    for (auto& part : std::span(each.object.parts).subspan(shape.object.parts.size())) part.evaluates = false;
    for (auto& span : std::span(each.array.spans).subspan(shape.array.spans.size())) span.evaluates = false;
  }
  return cases;
}

}  // namespace talus
