#include "grammar/schema/value_rules.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"

namespace talus {

RuleId ValueRules::write(const Claims& claims) {
  value(claims);
  for (; !unwritten_.empty(); unwritten_.pop_front()) {
    for (const Shape& shape : reader_.shapes_of(unwritten_.front())) add_shape(declared_[unwritten_.front()], shape);
  }
  return declared_[claims];
}

Production ValueRules::value(const Claims& claims) {
  const auto [entry, is_new] = declared_.try_emplace(claims);
  if (is_new) {
    entry->second = rules_.declare();
    unwritten_.push_back(claims);
  }
  return Production::rule(entry->second);
}

void ValueRules::add_shape(RuleId rule, const Shape& shape) {
  if (shape.values) return rules_.add(rule, syntax_.one_of(reader_.fitting_values(shape, gaps_)));
  TypeSet types = shape.types;
  if (reader_.reading() == SchemaReading::customary && !shape.states_type && (types & shape.implied_types)) {
    types &= shape.implied_types;
  }
  std::ranges::copy_if(shape.gaps, std::back_inserter(gaps_), [&](const Gap& gap) { return gap.types & types; });
  for (const Json* excluded : shape.excluded_values) {
    if (excluded->is_structured() && (types & type_of(*excluded))) {
      gaps_.push_back({"not", "it rules out one array or object"});
    }
  }

  for (const Json& word : {Json(), Json(true), Json(false)}) {
    const auto is_same = [&](const Json* excluded) { return same_value(word, *excluded); };
    if ((types & type_of(word)) && std::ranges::none_of(shape.excluded_values, is_same)) {
      rules_.add(rule, Production::text(dump_json(word)));
    }
  }
  if (types & kNumberTypes) add_numbers(rule, shape, types & kNumberTypes);
  if (types & kStringType) rules_.add(rule, string(shape));
  if (types & kArrayType) rules_.add(rule, array(shape.array));
  if (types & kObjectType) rules_.add(rule, object(shape.object));
}

void ValueRules::add_numbers(RuleId rule, const Shape& shape, TypeSet types) {
  for (const NumberLimits::Divisor& divisor : shape.number.divisors) {
    // Validators divide doubles, and find that 0.07 is no multiple of 0.01. The rules still hold the digits to it.
    if (std::fmod(divisor.value * 1024, 1) != 0)
      gaps_.push_back({"multipleOf", "binary floating point rounds its value"});
  }
  const auto add_range = [&](NumberLimits limits) {
    if (limits.is_empty()) return;
    try {
      rules_.add(rule, syntax_.number(limits, types));
    } catch (const Error& error) {
      gaps_.push_back({"multipleOf", error.what()});
      limits.divisors.clear();
      rules_.add(rule, syntax_.number(limits, types));
    }
  };
  std::vector<long double> holes;
  for (const Json* excluded : shape.excluded_values) {
    if (excluded->is_number()) holes.push_back(number_of(*excluded, ""));
  }
  std::ranges::sort(holes);
  NumberLimits above = shape.number;
  for (const long double hole : holes) {
    NumberLimits below = above;
    below.lower_high({hole, true});
    add_range(below);
    above.raise_low({hole, true});
  }
  add_range(above);
}

Production ValueRules::string(const Shape& shape) {
  const bool is_free = shape.texts.empty() && std::ranges::none_of(shape.excluded_values, &Json::is_string);
  if (is_free || shape.length.least > shape.length.most) return syntax_.string(shape.length);
  return syntax_.string(languages_.strings_of(shape, gaps_));
}

}  // namespace talus
