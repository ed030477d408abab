#include "text/jinja/operators.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "text/jinja/builtins.h"
#include "text/jinja/limits.h"
#include "text/jinja/print.h"
#include "text/jinja/strings.h"

namespace talus::jinja {
namespace {

constexpr Integer kLargestInteger = Integer{1} << 100;

// Within this bound no sum overflows, and a product is checked in floating point first.
Value bounded_integer(Integer value) {
  if (value > kLargestInteger || value < -kLargestInteger) fail("integers beyond 2**100 are not supported");
  return Value::integer(value);
}

Value integer_product(Integer left, Integer right) {
  const bool fits = std::abs(static_cast<double>(left) * static_cast<double>(right)) < 0x1p120;
  return bounded_integer(fits ? left * right : kLargestInteger + 1);
}

Value integer_arithmetic(Operator operation, Integer left, Integer right) {
  if (operation == Operator::add) return bounded_integer(left + right);
  if (operation == Operator::subtract) return bounded_integer(left - right);
  if (operation == Operator::multiply) return integer_product(left, right);
  if (operation == Operator::power) {
    Value result = Value::integer(1);
    for (Integer i = 0; i < right; ++i) {
      spend();
      result = integer_product(result.as_integer(), left);
    }
    return result;
  }
  Integer remainder = left % right;
  if (remainder != 0 && (remainder < 0) != (right < 0)) remainder += right;
  return Value::integer(operation == Operator::modulo ? remainder : (left - remainder) / right);
}

double real_arithmetic(Operator operation, double left, double right) {
  if (operation == Operator::add) return left + right;
  if (operation == Operator::subtract) return left - right;
  if (operation == Operator::multiply) return left * right;
  if (operation == Operator::divide) return left / right;
  if (operation == Operator::power) {
    const double result = std::pow(left, right);
    if (!std::isfinite(result)) fail("the power is not a finite real number");
    return result;
  }
  double remainder = std::fmod(left, right);
  double quotient = std::round((left - remainder) / right);
  if (remainder != 0 && (remainder < 0) != (right < 0)) {
    remainder += right;
    quotient -= 1;
  }
  return operation == Operator::modulo ? std::copysign(remainder, right) : std::copysign(quotient, left / right);
}

Value number_arithmetic(Operator operation, const Value& left, const Value& right) {
  const bool divides =
      operation == Operator::divide || operation == Operator::floor_divide || operation == Operator::modulo;
  if (divides && !right.truth()) fail("division by zero");
  const bool fractional = operation == Operator::divide || (operation == Operator::power && right.as_real() < 0);
  if (left.is_integral() && right.is_integral() && !fractional) {
    return integer_arithmetic(operation, left.as_integer(), right.as_integer());
  }
  return Value::real(real_arithmetic(operation, left.as_real(), right.as_real()));
}

bool is_list_or_tuple(const Value& value) { return value.is(Type::list) || value.is(Type::tuple); }

Value add_texts(const Value& left, const Value& right) {
  if (left.is(Type::string) && right.is(Type::string)) return Value::string(left.text() + right.text());
  const auto escaped = [](const Value& side) { return side.is(Type::markup) ? side.text() : escape_html(side.text()); };
  return Value::string(escaped(left) + escaped(right), Type::markup);
}

Value repeat(const Value& sequence, const Value& count) {
  const size_t times = sequence.truth() ? std::max<int64_t>(as_index(count), 0) : 0;
  if (sequence.is_text()) {
    check_text_size(times * sequence.text().size());
    spend(times / 8);
    std::string text;
    for (size_t i = 0; i < times; ++i) text += sequence.text();
    return Value::string(std::move(text), sequence.type());
  }
  check_item_count(times * sequence.items().size());
  Items items;
  for (size_t i = 0; i < times; ++i) items.insert(items.end(), sequence.items().begin(), sequence.items().end());
  return Value::list(std::move(items), sequence.type());
}

Value arithmetic(Operator operation, const Value& left, const Value& right) {
  if (left.is_number() && right.is_number()) return number_arithmetic(operation, left, right);
  if (operation == Operator::add && left.is_text() && right.is_text()) return add_texts(left, right);
  if (operation == Operator::add && is_list_or_tuple(left) && left.type() == right.type()) {
    Items items = left.items();
    items.insert(items.end(), right.items().begin(), right.items().end());
    return Value::list(std::move(items), left.type());
  }
  if (operation == Operator::multiply) {
    if ((left.is_text() || is_list_or_tuple(left)) && right.is_integral()) return repeat(left, right);
    if ((right.is_text() || is_list_or_tuple(right)) && left.is_integral()) return repeat(right, left);
  }
  if (operation == Operator::modulo && left.is(Type::string)) return Value::string(format_percent(left.text(), right));
  constexpr const char* kSigns[] = {"+", "-", "*", "/", "//", "%", "**"};
  fail("cannot apply {} to {} and {}", kSigns[static_cast<int>(operation)], left.describe(), right.describe());
}

bool contains(const Value& container, const Value& wanted) {
  if (container.is_text()) return find_text(container.text(), wanted.text()) != std::string_view::npos;
  if (container.is(Type::dict)) {
    if (!is_hashable(wanted)) fail("{} cannot be a key", wanted.describe());
    return find_member(container.members(), wanted) != nullptr;
  }
  if (container.is(Type::generator)) {
    for (Items next = container.take(1); !next.empty(); next = container.take(1)) {
      if (equal(next[0], wanted)) return true;
    }
    return false;
  }
  const Elements elements(container);
  return std::any_of(elements.begin(), elements.end(), [&](const Value& item) { return equal(item, wanted); });
}

void require_defined(const Value& object) {
  if (object.is(Type::undefined)) fail("cannot look inside {}", object.describe());
}

}  // namespace

Value apply(Operator operation, const Value& left, const Value& right) {
  switch (operation) {
    case Operator::concatenate: {
      std::string text = str(left);
      append_str(text, right);
      return Value::string(std::move(text));
    }
    case Operator::equal:
    case Operator::not_equal:
      return Value::boolean(equal(left, right) == (operation == Operator::equal));
    case Operator::less:
      return Value::boolean(std::is_lt(compare(left, right)));
    case Operator::less_equal:
      return Value::boolean(std::is_lteq(compare(left, right)));
    case Operator::greater:
      return Value::boolean(std::is_gt(compare(left, right)));
    case Operator::greater_equal:
      return Value::boolean(std::is_gteq(compare(left, right)));
    case Operator::in:
    case Operator::not_in:
      return Value::boolean(contains(right, left) == (operation == Operator::in));
    default:
      return arithmetic(operation, left, right);
  }
}

Value get_attribute(const Value& object, const Value& name) {
  require_defined(object);
  if (object.is(Type::loop)) return object.loop_attribute(name);
  if (std::optional<Value> method = bind_method(object, name)) return *method;
  const Value* found = nullptr;
  if (object.is(Type::dict)) found = find_member(object.members(), name);
  if (object.is(Type::name_space)) found = find_member(object.attributes(), name);
  return found != nullptr ? *found : Value::undefined(name);
}

Value get_item(const Value& object, const Value& key) {
  require_defined(object);
  if (object.is(Type::dict)) {
    if (const Value* found = find_member(object.members(), key)) return *found;
  }
  if (key.is_text()) return get_attribute(object, key);
  if (!key.is_integral() || !(object.is_indexed() || object.is_text())) return {};
  const auto size = static_cast<int64_t>(length(object));
  const int64_t index = as_index(key) + (as_index(key) < 0 ? size : 0);
  if (index < 0 || index >= size) return {};
  if (object.is_indexed()) return object.items()[index];
  const std::string_view rest = skip_characters(object.text(), index);
  return Value::string(std::string(rest.substr(0, first_character(rest).bytes)), object.type());
}

Value slice(const Value& object, const Value& start, const Value& stop, const Value& step) {
  if (!object.is_indexed() && !object.is_text()) fail("cannot slice {}", object.describe());
  const auto size = static_cast<int64_t>(length(object));
  const int64_t stride = step.is(Type::none) ? 1 : as_index(step);
  if (stride == 0) fail("a slice's step cannot be zero");
  const int64_t lowest = stride > 0 ? 0 : -1, highest = lowest + size;
  const auto position = [&](const Value& bound, int64_t fallback) {
    if (bound.is(Type::none)) return fallback;
    return std::clamp(as_index(bound) + (as_index(bound) < 0 ? size : 0), lowest, highest);
  };
  const int64_t first = position(start, stride > 0 ? lowest : highest);
  const int64_t end = position(stop, stride > 0 ? highest : lowest);

  if (object.is_text() && stride == 1) {
    const std::string_view tail = skip_characters(object.text(), first);
    const size_t bytes = tail.size() - skip_characters(tail, std::max<int64_t>(end - first, 0)).size();
    return Value::string(std::string(tail.substr(0, bytes)), object.type());
  }
  const Elements elements(object);
  Items picked;
  for (int64_t i = first; stride > 0 ? i < end : i > end; i += stride) picked.push_back(elements.items()[i]);
  if (object.is_indexed()) return Value::list(std::move(picked), object.type());
  std::string text;
  for (const Value& character : picked) text += character.text();
  return Value::string(std::move(text), object.type());
}

size_t length(const Value& object) {
  if (object.is_text()) return count_characters(object.text());
  if (object.has_items()) return object.items().size();
  if (object.is(Type::dict)) return object.members().size();
  if (!object.is(Type::undefined)) fail("{} has no length", object.describe());
  return 0;
}

int64_t as_index(const Value& number) {
  constexpr Integer kFar = Integer{1} << 32;
  return static_cast<int64_t>(std::clamp(number.as_integer(), -kFar, kFar));
}

}  // namespace talus::jinja
