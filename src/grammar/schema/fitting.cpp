#include <algorithm>
#include <nlohmann/json.hpp>

#include "grammar/schema/schema_reader.h"

namespace talus {

Claims SchemaReader::member_claims(const ObjectShape& object, std::optional<std::string_view> name,
                                   const PatternTest& matches) {
  Claims claims;
  std::optional<size_t> last_evaluating;  // of the parts so far that have a schema for the member
  for (size_t i = 0; i < object.parts.size(); ++i) {
    const auto& [schema, first_seen, evaluates] = object.parts[i];
    bool is_covered = false;
    const auto cover = [&](const Json& member_schema) {
      add_claim(claims, {&member_schema});
      is_covered = true;
    };
    if (first_seen) {
      if (last_evaluating < first_seen) cover(*schema);
    } else {
      if (const Json* properties = name ? find_keyword(*schema, "properties") : nullptr) {
        if (const Json* own = find_keyword(*properties, *name)) cover(*own);
      }
      if (const Json* patterns = find_keyword(*schema, "patternProperties")) {
        for (const auto& [pattern, member_schema] : members_of(*patterns, "patternProperties")) {
          if (matches(pattern)) cover(member_schema);
        }
      }
      if (const Json* others = find_keyword(*schema, "additionalProperties"); others && !is_covered) cover(*others);
    }
    if (is_covered && evaluates) last_evaluating = i;
  }
  for (const auto& [member, claim] : object.named) {
    if (member == name) add_claim(claims, claim);
  }
  return claims;
}

Claims SchemaReader::member_claims(const ObjectShape& object, std::string_view name, std::vector<Gap>& gaps) {
  bool is_unknown = false;
  const Claims claims = member_claims(object, name, [&](std::string_view pattern) {
    const Automaton* language = languages_.find({pattern}, gaps);
    is_unknown |= language == nullptr;
    return language != nullptr && language->matches(name);
  });
  if (!is_unknown) return claims;
  // The pattern may match or not, so only what holds either way is kept.
  const Claims if_matched = member_claims(object, name, [](std::string_view) { return true; });
  Claims certain;
  std::ranges::copy_if(claims, std::back_inserter(certain),
                       [&](const Claim& claim) { return std::ranges::count(if_matched, claim) > 0; });
  return certain;
}

bool SchemaReader::fits(const Json& value, const Claims& claims, std::vector<Gap>& gaps) {
  std::vector<Gap> doubts;
  for (const Shape& shape : shapes_of(claims)) {
    const auto is_same = [&](const Json* other) { return same_value(value, *other); };
    std::vector<Gap> unchecked;
    if ((shape.values && std::ranges::none_of(*shape.values, is_same)) || !fits_limits(value, shape, unchecked))
      continue;
    if (unchecked.empty()) return true;
    doubts = std::move(unchecked);
  }
  gaps.insert(gaps.end(), doubts.begin(), doubts.end());
  return !doubts.empty();
}

std::vector<const Json*> SchemaReader::fitting_values(const Shape& shape, std::vector<Gap>& gaps) {
  std::vector<const Json*> fitting;
  for (const Json* value : *shape.values) {
    std::vector<Gap> unchecked;
    if (!fits_limits(*value, shape, unchecked)) continue;
    fitting.push_back(value);
    gaps.insert(gaps.end(), unchecked.begin(), unchecked.end());
  }
  return fitting;
}

bool SchemaReader::fits_limits(const Json& value, const Shape& shape, std::vector<Gap>& gaps) {
  const TypeSet type = type_of(value);
  const auto is_same = [&](const Json* other) { return same_value(value, *other); };
  if (!(shape.types & type) || std::ranges::any_of(shape.excluded_values, is_same)) return false;
  std::ranges::copy_if(shape.gaps, std::back_inserter(gaps), [&](const Gap& gap) { return gap.types & type; });
  if (std::ranges::any_of(shape.value_claims, [&](Claim claim) { return !fits(value, {claim}, gaps); })) return false;
  if (value.is_number()) return shape.number.allows(number_of(value, ""));
  if (value.is_array()) return fits_array(value, shape.array, gaps);
  if (value.is_object()) return fits_object(value, shape.object, gaps);
  if (!value.is_string()) return true;
  const std::string& text = text_of(value, "");
  const auto starts_character = [](char byte) { return (byte & 0xC0) != 0x80; };
  return shape.length.contains(std::ranges::count_if(text, starts_character)) &&
         std::ranges::all_of(shape.texts, [&](const TextClaim& claim) {
           const Automaton* language = languages_.find(claim, gaps);
           return language == nullptr || language->matches(text);
         });
}

bool SchemaReader::fits_array(const Json& value, const ArrayShape& array, std::vector<Gap>& gaps) {
  const std::span<const Json> items = items_of(value, "");
  for (int i = 0; i < std::ssize(items); ++i) {
    const auto is_same = [&](const Json& other) { return same_value(items[i], other); };
    if (!fits(items[i], array.claims_at(i), gaps)) return false;
    if (array.is_unique && std::ranges::any_of(items.first(i), is_same)) return false;
  }
  return array.size.contains(items.size()) && std::ranges::all_of(array.tallies, [&](const ArrayShape::Tally& tally) {
           const auto fits_tally = [&](const Json& item) { return fits(item, {tally.claim}, gaps); };
           return tally.count.contains(
               std::ranges::count_if(items.subspan(std::min<size_t>(tally.first, items.size())), fits_tally));
         });
}

bool SchemaReader::fits_object(const Json& value, const ObjectShape& object, std::vector<Gap>& gaps) {
  for (const auto& [name, member] : members_of(value)) {
    if (!fits(Json(name), object.names, gaps) || !fits(member, member_claims(object, name, gaps), gaps)) return false;
  }
  return object.size.contains(value.size()) &&
         std::ranges::all_of(object.required, [&](std::string_view name) { return value.contains(std::string(name)); });
}

bool SchemaReader::is_plainly_empty(const Shape& shape, int depth) {
  std::vector<Gap> ignored;
  if (shape.values) {
    return std::ranges::none_of(*shape.values, [&](const Json* value) {
      const auto is_same = [&](const Json* other) { return same_value(*value, *other); };
      return (shape.types & type_of(*value)) && std::ranges::none_of(shape.excluded_values, is_same);
    });
  }
  const auto has_no_value = [&](const Claims& claims) {
    return std::ranges::all_of(shapes_of(claims),
                               [&](const Shape& inner) { return is_plainly_empty(inner, depth - 1); });
  };
  TypeSet types = shape.types;
  if (shape.number.is_empty()) types &= ~kNumberTypes;
  if (shape.length.least > shape.length.most) types &= ~kStringType;
  if (shape.array.size.least > shape.array.size.most) types &= ~kArrayType;
  if (shape.object.size.least > shape.object.size.most) types &= ~kObjectType;
  if (depth == 0 || (types != kObjectType && types != kArrayType)) return types == 0;
  if (types == kArrayType) return shape.array.size.least > 0 && has_no_value(shape.array.claims_at(0));
  return std::ranges::any_of(shape.object.required, [&](std::string_view name) {
    return has_no_value(member_claims(shape.object, name, ignored));
  });
}

SchemaReader& SchemaReader::loose_reader() {
  if (!loose_) loose_ = std::make_unique<SchemaReader>(references_, languages_, SchemaReading::loose);
  return *loose_;
}

}  // namespace talus
