#include "grammar/schema/schema_reader.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "grammar/schema/formats.h"

namespace talus {
namespace {

// Independent choices multiply, and the parser follows all shapes of a value at once.
constexpr size_t kMaxCombinations = 256;
// What telling overlapping branches of a oneOf apart may add. Each such case has rules of its own for all members.
constexpr size_t kMaxOverlapCases = 128;

void append_shapes(Shapes& shapes, Shapes more) { std::ranges::move(more, std::back_inserter(shapes)); }

void keep_only_values(Shape& shape, std::span<const Json> values) {
  std::vector<const Json*> kept;
  TypeSet types = 0;
  for (const Json& value : values) {
    const auto is_same = [&](const Json* other) { return same_value(value, *other); };
    if (shape.values && std::ranges::none_of(*shape.values, is_same)) continue;
    kept.push_back(&value);
    types |= type_of(value);
  }
  shape.types &= types;
  shape.values = std::make_shared<const std::vector<const Json*>>(std::move(kept));
}

void apply_array_keywords(ArrayShape& array, const Json& schema) {
  const auto [leading, rest] = read_item_schemas(schema);
  const auto count = static_cast<int>(leading.size());
  for (int i = 0; i < count; ++i) array.spans.push_back({i, i + 1, {&leading[i]}});
  if (rest != nullptr) array.spans.push_back({count, kEndlessCount, {rest}});
  if (const Json* unique = find_keyword(schema, "uniqueItems")) array.is_unique |= *unique == true;
  if (const Json* contained = find_keyword(schema, "contains")) {
    CountRange& tally = array.tallies.emplace_back(ArrayShape::Tally{{contained}}).count;
    if (const Json* least = find_keyword(schema, "minContains")) tally.least = count_of(*least, "minContains");
    if (const Json* most = find_keyword(schema, "maxContains")) tally.most = count_of(*most, "maxContains");
  }
}

void apply_object_keywords(ObjectShape& object, const Json& schema) {
  if (has_keyword(schema, {"properties", "patternProperties", "additionalProperties"}))
    object.parts.push_back({&schema});
  if (const Json* names = find_keyword(schema, "propertyNames")) add_claim(object.names, {names});
  // Draft 3 had `"required": true` inside a property, and many tools still do.
  if (const Json* required = find_keyword(schema, "required"); required != nullptr && !required->is_boolean()) {
    for (const Json& name : items_of(*required, "required")) object.required.push_back(text_of(name, "required"));
  }
  // OpenAPI's tag of a union must be there, though pydantic does not require one that has a default.
  const Json* discriminator = find_keyword(schema, "discriminator");
  if (const Json* tag = discriminator != nullptr ? find_keyword(*discriminator, "propertyName") : nullptr) {
    object.required.push_back(text_of(*tag, "propertyName"));
  }
}

// The parts, spans and tallies from these indices on came from `schema` and the schemas applied inside it.
void apply_unevaluated(Shape& shape, const Json& schema, size_t first_part, size_t first_span, size_t first_tally) {
  if (const Json* rest = find_keyword(schema, "unevaluatedProperties"))
    shape.object.parts.push_back({rest, first_part});
  if (const Json* rest = find_keyword(schema, "unevaluatedItems")) {
    if (shape.array.tallies.size() > first_tally) {
      shape.gaps.push_back({"unevaluatedItems", "it stands beside 'contains'", kArrayType});
      return;
    }
    int evaluated = 0;
    for (const ArrayShape::Span& span : std::span(shape.array.spans).subspan(first_span)) {
      if (span.evaluates) evaluated = std::max(evaluated, span.end);
    }
    shape.array.spans.push_back({evaluated, kEndlessCount, {rest}});
  }
}

}  // namespace

SchemaReader::SchemaReader(const References& references, TextLanguages& languages, SchemaReading reading)
    : references_(references), languages_(languages), reading_(reading) {}

const Shapes& SchemaReader::shapes_of(const Claims& claims) {
  if (const auto found = known_.find(claims); found != known_.end()) return found->second;
  std::vector<const Json*> outer = std::exchange(open_schemas_, {});
  Claims ordered = claims;
  // A negation has fewer cases once the rest is known.
  std::stable_partition(ordered.begin(), ordered.end(), [](const Claim& claim) { return claim.holds; });
  Shapes shapes = narrow_by_all({}, ordered, "allOf");
  open_schemas_ = std::move(outer);
  return known_.try_emplace(claims, std::move(shapes)).first->second;
}

void SchemaReader::narrow_each(Shapes& shapes, std::string_view keyword,
                               const std::function<Shapes(const Shape&)>& narrowed) {
  Shapes result;
  for (const Shape& shape : shapes) {
    append_shapes(result, narrowed(shape));
    if (shapes.size() > 1 && result.size() > std::max(kMaxCombinations, 2 * shapes.size())) {
      for (Shape& kept : shapes) kept.gaps.push_back({std::string(keyword), "it has too many combinations"});
      return;
    }
  }
  shapes = std::move(result);
}

Shapes SchemaReader::narrow_by_all(const Shape& shape, const Claims& claims, std::string_view keyword) {
  Shapes shapes = {shape};
  for (const Claim& claim : claims)
    narrow_each(shapes, keyword, [&](const Shape& each) { return narrow(each, claim); });
  return shapes;
}

Shapes SchemaReader::narrow(Shape shape, Claim claim) {
  const Json& schema = *claim.schema;
  if (schema.is_boolean()) return schema == claim.holds ? Shapes{std::move(shape)} : Shapes();
  if (!schema.is_object()) fail("a schema must be an object or a boolean, not {:.40}", dump_json(schema));
  if (std::ranges::count(open_schemas_, &schema) > 0) fail("a '$ref' leads back to itself");
  open_schemas_.push_back(&schema);
  Shapes shapes = claim.holds ? apply(std::move(shape), schema) : negate(shape, schema);
  open_schemas_.pop_back();
  std::erase_if(shapes, [](const Shape& each) { return each.types == 0; });
  return shapes;
}

Shapes SchemaReader::apply(Shape shape, const Json& schema) {
  // OpenAPI 3.0's way to allow null.
  Shapes shapes;
  if (const Json* nullable = find_keyword(schema, "nullable"); nullable != nullptr && *nullable == true) {
    shapes.emplace_back(shape).types &= kNullType;
  }
  const size_t first_part = shape.object.parts.size();
  const size_t first_span = shape.array.spans.size();
  const size_t first_tally = shape.array.tallies.size();
  const bool only_refers = references_.hide_siblings() && has_keyword(schema, {"$ref"});
  if (!only_refers) apply_own_keywords(shape, schema);
  if (shape.types == 0) return shapes;

  Shapes referred;
  if (const Json* target = has_keyword(schema, {"$ref"}) ? references_.target(schema) : nullptr) {
    referred = narrow(std::move(shape), {target});
  } else {
    if (has_keyword(schema, {"$ref"})) shape.gaps.push_back({"$ref", "it points to another document"});
    referred.push_back(std::move(shape));
  }
  if (!only_refers) narrow_each(referred, "$ref", [&](const Shape& each) { return apply_logic(each, schema); });
  for (Shape& each : referred) {
    if (!only_refers && reading_ != SchemaReading::loose)
      apply_unevaluated(each, schema, first_part, first_span, first_tally);
    shapes.push_back(std::move(each));
  }
  return shapes;
}

void SchemaReader::apply_own_keywords(Shape& shape, const Json& schema) const {
  if (const Json* type = find_keyword(schema, "type")) {
    shape.types &= read_types(*type);
    shape.states_type = true;
  }
  if (has_keyword(schema, {"properties", "additionalProperties", "required"})) shape.implied_types |= kObjectType;
  if (has_keyword(schema, {"items", "prefixItems"})) shape.implied_types |= kArrayType;
  if (const Json* value = find_keyword(schema, "const")) keep_only_values(shape, {value, 1});
  if (const Json* values = find_keyword(schema, "enum")) keep_only_values(shape, items_of(*values, "enum"));

  const NumberLimits number = read_number_limits(schema);
  if (number.low) shape.number.raise_low(*number.low);
  if (number.high) shape.number.lower_high(*number.high);
  std::ranges::copy(number.divisors, std::back_inserter(shape.number.divisors));
  for (const CountKeywords& keywords : kCountKeywords) {
    auto& [least, most] = keywords.range(shape);
    if (const Json* count = find_keyword(schema, keywords.least))
      least = std::max(least, count_of(*count, keywords.least));
    if (const Json* count = find_keyword(schema, keywords.most)) most = std::min(most, count_of(*count, keywords.most));
  }
  if (const Json* pattern = find_keyword(schema, "pattern")) shape.texts.push_back({text_of(*pattern, "pattern")});
  if (const Json* format = find_keyword(schema, "format"); format != nullptr && reading_ == SchemaReading::customary) {
    if (format_regex(text_of(*format, "format"))) shape.texts.push_back({text_of(*format, "format"), true});
  }
  apply_array_keywords(shape.array, schema);
  apply_object_keywords(shape.object, schema);
  for (const char* keyword : {"$dynamicRef", "$recursiveRef"}) {
    if (has_keyword(schema, {keyword})) shape.gaps.push_back({keyword, "its target depends on the path to it"});
  }
}

Shapes SchemaReader::apply_logic(Shape shape, const Json& schema) {
  Shapes shapes;
  shapes.push_back(std::move(shape));
  if (const Json* all = find_keyword(schema, "allOf")) {
    Claims claims;
    for (const Json& branch : items_of(*all, "allOf")) add_claim(claims, {&branch});
    shapes = narrow_by_all(shapes[0], claims, "allOf");
  }
  if (const Json* any = find_keyword(schema, "anyOf")) {
    narrow_each(shapes, "anyOf", [&](const Shape& each) { return apply_any_of(each, items_of(*any, "anyOf")); });
  }
  if (const Json* one = find_keyword(schema, "oneOf")) {
    narrow_each(shapes, "oneOf", [&](const Shape& each) { return apply_one_of(each, items_of(*one, "oneOf")); });
  }
  for (const char* keyword : {"dependencies", "dependentRequired", "dependentSchemas"}) {
    const Json* dependencies = find_keyword(schema, keyword);
    if (dependencies == nullptr) continue;
    for (const auto& member : members_of(*dependencies, keyword)) {
      narrow_each(shapes, keyword,
                  [&](const Shape& each) { return apply_dependency(each, member.first, member.second); });
    }
  }
  if (reading_ == SchemaReading::loose) return shapes;

  // Even without a consequence, a condition that holds has evaluated members and items.
  if (const Json* condition = find_keyword(schema, "if");
      condition != nullptr && has_keyword(schema, {"then", "else", "unevaluatedProperties", "unevaluatedItems"})) {
    narrow_each(shapes, "if", [&](const Shape& each) {
      Claims met = {{condition}};
      Claims unmet = {{condition, false}};
      if (const Json* then = find_keyword(schema, "then")) add_claim(met, {then});
      if (const Json* otherwise = find_keyword(schema, "else")) unmet.insert(unmet.begin(), {otherwise});
      Shapes cases = narrow_by_all(each, met, "if");
      append_shapes(cases, narrow_by_all(each, unmet, "if"));
      return cases;
    });
  }
  if (const Json* negated = find_keyword(schema, "not")) {
    narrow_each(shapes, "not", [&](const Shape& each) { return narrow(each, {negated, false}); });
  }
  return shapes;
}

Shapes SchemaReader::apply_any_of(const Shape& shape, std::span<const Json> branches) {
  Shapes cases;
  for (const Json& branch : branches) append_shapes(cases, narrow(shape, {&branch}));
  return cases;
}

Shapes SchemaReader::apply_one_of(const Shape& shape, std::span<const Json> branches) {
  Shapes cases;
  for (const Json& chosen : branches) {
    Claims claims = {{&chosen}};
    for (const Json& other : branches) {
      if (&other != &chosen && reading_ != SchemaReading::loose) claims.push_back({&other, false});
    }
    append_shapes(cases, narrow_by_all(shape, claims, "oneOf"));
    if (cases.size() <= kMaxOverlapCases + 2 * branches.size() || reading_ == SchemaReading::loose) continue;
    Shape widened = shape;
    widened.gaps.push_back({"oneOf", "its branches overlap in too many ways"});
    return apply_any_of(widened, branches);
  }
  return cases;
}

// Either the member is absent, or `consequence` holds: a schema, or a list of names that are then required.
Shapes SchemaReader::apply_dependency(const Shape& shape, std::string_view name, const Json& consequence) {
  Shape absent = shape;
  absent.object.named.emplace_back(name, impossible_claim());
  Shape present = shape;
  present.types &= kObjectType;
  present.object.required.push_back(name);
  Shapes cases = {absent};
  if (consequence.is_array()) {
    for (const Json& other : consequence) present.object.required.push_back(text_of(other, "dependentRequired"));
    cases.push_back(std::move(present));
  } else {
    append_shapes(cases, narrow(std::move(present), {&consequence}));
  }
  return cases;
}

}  // namespace talus
