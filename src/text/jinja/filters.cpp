// Filters of text and numbers.

#include <algorithm>
#include <charconv>
#include <cmath>

#include "text/jinja/builtins.h"
#include "text/jinja/limits.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"
#include "text/jinja/strings.h"

namespace talus::jinja {
namespace {

// Python's string filters keep a string's `safe` mark.
Value text_like(const Value& input, std::string text) {
  return Value::string(std::move(text), input.is(Type::markup) ? Type::markup : Type::string);
}

template <Casing casing>
Value case_filter(const Value& input, Arguments& /*arguments*/) {
  return text_like(input, change_case(str(input), casing));
}

// Unlike str.title(), this starts a word only after space, a hyphen or an opening bracket.
Value title_filter(const Value& input, Arguments& /*arguments*/) {
  const std::string text = str(input);
  std::string result;
  for (std::string_view rest = text; !rest.empty();) {
    size_t end = 0;
    for (bool ended = false; !ended && end < rest.size();) {
      const Character next = first_character(rest.substr(end));
      ended = is_space(next.code) || std::string_view("-({[<").find(rest[end]) != std::string_view::npos;
      end += next.bytes;
    }
    const size_t initial = first_character(rest).bytes;
    result += change_case(rest.substr(0, initial), Casing::upper);
    result += change_case(rest.substr(initial, end - initial), Casing::lower);
    rest.remove_prefix(end);
    spend();
  }
  return Value::string(std::move(result));
}

Value trim_filter(const Value& input, Arguments& arguments) {
  return text_like(input, std::string(strip(str(input), Side::both, arguments.text_or_null(0, "chars"))));
}

Value replace_filter(const Value& input, Arguments& arguments) {
  const Value count = arguments.optional(2, "count");
  return Value::string(replace(str(input), str(arguments.required(0, "old")), str(arguments.required(1, "new")),
                               count.is(Type::none) ? -1 : as_index(count)));
}

std::string indentation(const Value& width) {
  return width.is_text() ? width.text() : apply(Operator::multiply, Value::string(" "), width).text();
}

Value indent_filter(const Value& input, Arguments& arguments) {
  const std::string margin = indentation(arguments.optional(0, "width", Value::integer(4)));
  const bool first = arguments.flag(1, "first"), blank = arguments.flag(2, "blank");
  const std::string text = input.text() + "\n";
  const std::vector<std::string_view> lines = split_lines(text, false);
  std::string result;
  for (size_t i = 0; i < lines.size(); ++i) {
    if (i > 0) result += '\n';
    if (i == 0 ? first : blank || !lines[i].empty()) result += margin;
    result += lines[i];
    check_text_size(result.size());
  }
  return text_like(input, std::move(result));
}

Value tojson_filter(const Value& input, Arguments& arguments) {
  JsonStyle style{.ensure_ascii = arguments.flag(0, "ensure_ascii"), .sort_keys = arguments.flag(3, "sort_keys")};
  if (const Value indent = arguments.optional(1, "indent"); !indent.is(Type::none)) {
    style.indent = indentation(indent);
    style.item_separator = ",";
  }
  if (const Value separators = arguments.optional(2, "separators"); !separators.is(Type::none)) {
    const Elements pair(separators);
    if (pair.items().size() != 2) fail("tojson takes two separators");
    style.item_separator = pair.items()[0].text();
    style.key_separator = pair.items()[1].text();
  }
  return Value::string(to_json(input, style));
}

Value format_filter(const Value& input, Arguments& arguments) {
  const Arguments fields = arguments.rest(0);
  if (!fields.named.empty() || input.is(Type::markup)) fail("this use of 'format' is not supported");
  return Value::string(format_percent(str(input), Value::list(fields.positional, Type::tuple)));
}

Value default_filter(const Value& input, Arguments& arguments) {
  const Value fallback = arguments.optional(0, "default_value", Value::string(""));
  const bool if_false = arguments.flag(1, "boolean");
  return input.is(Type::undefined) || (if_false && !input.truth()) ? fallback : input;
}

Value escape_filter(const Value& input, Arguments& /*arguments*/) {
  return input.is(Type::markup) ? input : Value::string(escape_html(str(input)), Type::markup);
}

// As int(text) if that succeeds, else as float(text), else None.
Value parse_number(std::string_view text) {
  text = strip(text, Side::both);
  spend_on_text(text.size());
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  const auto is_digit = [&](size_t at) { return at < text.size() && text[at] >= '0' && text[at] <= '9'; };
  std::string digits;
  for (size_t at = 0; at < text.size(); ++at) {
    if (!is_digit(at) && is_decimal(first_character(text.substr(at)).code)) fail("only ASCII digits are supported");
    if (text[at] != '_' || !is_digit(at - 1) || !is_digit(at + 1)) digits += text[at];
  }
  const char* end = digits.data() + digits.size();
  int64_t integer = 0;
  if (const auto read = std::from_chars(digits.data(), end, integer); read.ptr == end && !digits.empty()) {
    if (read.ec != std::errc()) fail("the number has too many digits");
    if (integer != 0) return Value::integer(integer);  // "-0" has a sign as a float
  }
  double real = 0;
  const auto read = std::from_chars(digits.data(), end, real);
  if (read.ptr != end || digits.empty()) return Value::none();
  if (read.ec != std::errc()) fail("the number is out of range");
  return Value::real(real);
}

Value as_number(const Value& input) {
  if (input.is(Type::undefined)) fail("cannot make a number of {}", input.describe());
  return input.is_text() ? parse_number(input.text()) : input;
}

Value int_filter(const Value& input, Arguments& arguments) {
  Value fallback = arguments.optional(0, "default", Value::integer(0));
  const Value number = as_number(input);
  if (number.is_integral()) return Value::integer(number.as_integer());
  if (!number.is(Type::real) || !std::isfinite(number.as_real())) return fallback;
  if (std::abs(number.as_real()) > 0x1p100) fail("integers beyond 2**100 are not supported");
  return Value::integer(static_cast<Integer>(number.as_real()));
}

Value float_filter(const Value& input, Arguments& arguments) {
  const Value fallback = arguments.optional(0, "default", Value::real(0));
  const Value number = as_number(input);
  return number.is_number() ? Value::real(number.as_real()) : fallback;
}

Value round_filter(const Value& input, Arguments& arguments) {
  const int64_t digits = as_index(arguments.optional(0, "precision", Value::integer(0)));
  if (digits < 0 || digits > 20) fail("'round' supports a precision of 0 to 20");
  if (input.is_integral()) return Value::integer(input.as_integer());
  const std::string text = fmt::format("{:.{}f}", input.as_real(), digits);
  double rounded = 0;
  std::from_chars(text.data(), text.data() + text.size(), rounded);
  return Value::real(rounded);
}

Value abs_filter(const Value& input, Arguments& /*arguments*/) {
  if (!input.is_integral()) return Value::real(std::abs(input.as_real()));
  return Value::integer(std::max(input.as_integer(), -input.as_integer()));
}

constexpr Builtin<Filter> kScalarFilters[] = {
    {"tojson", tojson_filter},
    {"trim", trim_filter},
    {"default", default_filter},
    {"d", default_filter},
    {"string", [](const Value& input, Arguments&) { return input.is_text() ? input : Value::string(str(input)); }},
    {"safe", [](const Value& input, Arguments&) { return Value::string(str(input), Type::markup); }},
    {"escape", escape_filter},
    {"e", escape_filter},
    {"lower", case_filter<Casing::lower>},
    {"upper", case_filter<Casing::upper>},
    {"capitalize", case_filter<Casing::capitalized>},
    {"title", title_filter},
    {"replace", replace_filter},
    {"indent", indent_filter},
    {"format", format_filter},
    {"int", int_filter},
    {"float", float_filter},
    {"round", round_filter},
    {"abs", abs_filter},
};

}  // namespace

Filter find_filter(std::string_view name) {
  const Filter filter = find_builtin(kScalarFilters, name);
  return filter != nullptr ? filter : find_sequence_filter(name);
}

Value apply_filter(std::string_view name, const Value& input, Arguments arguments) {
  const Filter filter = find_filter(name);
  if (filter == nullptr) fail("the filter '{:.40}' is not supported", name);
  spend();
  Value result = filter(input, arguments);
  arguments.check_all_read();
  return result;
}

}  // namespace talus::jinja
