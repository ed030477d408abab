// What Jinja calls tests: the names that follow `is`.

#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"
#include "text/jinja/strings.h"

namespace talus::jinja {
namespace {

template <Type... types>
bool type_test(const Value& input, Arguments& /*arguments*/) {
  return (input.is(types) || ...);
}

template <Operator operation>
bool operator_test(const Value& input, Arguments& arguments) {
  return apply(operation, input, arguments.required(0, "other")).truth();
}

bool leaves(const Value& input, const Value& divisor, int remainder) {
  return equal(apply(Operator::modulo, input, divisor), Value::integer(remainder));
}

template <Casing casing, Casing opposite>
bool case_test(const Value& input, Arguments& /*arguments*/) {
  const std::string text = str(input);
  return change_case(text, casing) == text && change_case(text, opposite) != text;
}

bool sameas_test(const Value& input, Arguments& arguments) {
  const Value other = arguments.required(0, "other");
  if (input.type() != other.type()) return false;
  if (!input.is(Type::none) && !input.is(Type::boolean)) fail("'sameas' supports only none, true and false");
  return equal(input, other);
}

// Jinja's undefined value has a length, can be looped over and can be called, though the call fails.
bool sequence_test(const Value& input, Arguments& /*arguments*/) {
  return input.is_text() || input.is_indexed() || input.is(Type::dict) || input.is(Type::undefined);
}

bool iterable_test(const Value& input, Arguments& arguments) {
  return sequence_test(input, arguments) || type_test<Type::view, Type::generator, Type::loop>(input, arguments);
}

constexpr Builtin<Test> kTests[] = {
    {"defined", [](const Value& input, Arguments&) { return !input.is(Type::undefined); }},
    {"undefined", type_test<Type::undefined>},
    {"none", type_test<Type::none>},
    {"string", type_test<Type::string, Type::markup>},
    {"mapping", type_test<Type::dict>},
    {"iterable", iterable_test},
    {"sequence", sequence_test},
    {"boolean", type_test<Type::boolean>},
    {"integer", type_test<Type::integer>},
    {"float", type_test<Type::real>},
    {"number", type_test<Type::boolean, Type::integer, Type::real>},
    {"callable", type_test<Type::function, Type::loop, Type::undefined>},
    {"escaped", type_test<Type::markup>},
    {"true", [](const Value& input, Arguments&) { return input.is(Type::boolean) && input.truth(); }},
    {"false", [](const Value& input, Arguments&) { return input.is(Type::boolean) && !input.truth(); }},
    {"odd", [](const Value& input, Arguments&) { return leaves(input, Value::integer(2), 1); }},
    {"even", [](const Value& input, Arguments&) { return leaves(input, Value::integer(2), 0); }},
    {"divisibleby", [](const Value& input, Arguments& given) { return leaves(input, given.required(0, "num"), 0); }},
    {"lower", case_test<Casing::lower, Casing::upper>},
    {"upper", case_test<Casing::upper, Casing::lower>},
    {"sameas", sameas_test},
    {"in", operator_test<Operator::in>},
};

// Each goes by several names.
constexpr Builtin<Test> kComparisons[] = {
    {"== eq equalto ", operator_test<Operator::equal>},      {"!= ne ", operator_test<Operator::not_equal>},
    {"< lt lessthan ", operator_test<Operator::less>},       {"<= le ", operator_test<Operator::less_equal>},
    {"> gt greaterthan ", operator_test<Operator::greater>}, {">= ge ", operator_test<Operator::greater_equal>},
};

}  // namespace

Test find_test(std::string_view name) {
  if (const Test test = find_builtin(kTests, name)) return test;
  for (const auto& [names, test] : kComparisons) {
    if (is_one_of(name, names)) return test;
  }
  return nullptr;
}

bool apply_test(std::string_view name, const Value& input, Arguments arguments) {
  const Test test = find_test(name);
  if (test == nullptr) fail("the test '{:.40}' is not supported", name);
  const bool result = test(input, arguments);
  arguments.check_all_read();
  return result;
}

}  // namespace talus::jinja
