#include <algorithm>
#include <charconv>

#include "text/jinja/builtins.h"
#include "text/jinja/limits.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"
#include "text/jinja/strings.h"

namespace talus::jinja {
namespace {

// Follows an `attribute` argument: None, an index, or a path such as "function.arguments.0".
Value follow(Value item, const Value& path, const Value& fallback = Value::none()) {
  if (path.is(Type::none)) return item;
  const auto descend = [&](const Value& key) {
    item = get_item(item, key);
    if (item.is(Type::undefined) && !fallback.is(Type::none)) item = fallback;
  };
  if (!path.is_text()) {
    descend(path);
    return item;
  }
  const std::string dot = ".";
  for (const std::string_view part : split(path.text(), &dot, -1, Side::left)) {
    uint32_t index = 0;
    const auto [end, error] = std::from_chars(part.begin(), part.end(), index);
    descend(error == std::errc() && end == part.end() ? Value::integer(index) : Value::string(part));
  }
  return item;
}

// Each item after the key that it is compared by.
Members keyed(const Items& items, const Value& path, bool case_sensitive) {
  if (path.is_text() && path.text().find(',') != std::string::npos) fail("several attributes are not supported");
  Members entries;
  for (const Value& item : items) {
    const Value key = follow(item, path);
    const bool folds = key.is_text() && !case_sensitive;
    entries.emplace_back(folds ? Value::string(change_case(key.text(), Casing::lower)) : key, item);
  }
  return entries;
}

Members keyed_by_arguments(const Value& input, Arguments& arguments, size_t first) {
  return keyed(Elements(input).items(), arguments.optional(first + 1, "attribute"),
               arguments.flag(first, "case_sensitive"));
}

Value sorted(Members entries, bool reverse) {
  std::stable_sort(entries.begin(), entries.end(), [&](const auto& a, const auto& b) {
    if (equal(a.first, b.first)) return false;
    return std::is_lt(reverse ? compare(b.first, a.first) : compare(a.first, b.first));
  });
  Items items;
  for (auto& entry : entries) items.push_back(std::move(entry.second));
  return Value::list(std::move(items));
}

Value sort_filter(const Value& input, Arguments& arguments) {
  return sorted(keyed_by_arguments(input, arguments, 1), arguments.flag(0, "reverse"));
}

Value dictsort_filter(const Value& input, Arguments& arguments) {
  const std::string by = arguments.optional(1, "by", Value::string("key")).text();
  if (by != "key" && by != "value") fail("dictsort sorts by 'key' or 'value'");
  return sorted(keyed(pairs_of(input), Value::integer(by == "key" ? 0 : 1), arguments.flag(0, "case_sensitive")),
                arguments.flag(2, "reverse"));
}

template <Operator better>
Value extreme_filter(const Value& input, Arguments& arguments) {
  const Members entries = keyed_by_arguments(input, arguments, 0);
  if (entries.empty()) return {};
  size_t best = 0;
  for (size_t i = 1; i < entries.size(); ++i) {
    if (apply(better, entries[i].first, entries[best].first).truth()) best = i;
  }
  return entries[best].second;
}

Value unique_filter(const Value& input, Arguments& arguments) {
  Members seen;
  Items items;
  for (const auto& [key, item] : keyed_by_arguments(input, arguments, 0)) {
    set_member(seen, key, {});
    if (seen.size() > items.size()) items.push_back(item);
  }
  return Value::list(std::move(items), Type::generator);
}

// `select` and `map` take any false value, None too, as empty.
Elements elements_if_true(const Value& input) { return Elements(input.truth() ? input : Value()); }

template <bool wanted, bool by_attribute>
Value select_filter(const Value& input, Arguments& arguments) {
  const Value path = by_attribute ? arguments.required(0, "attribute") : Value::none();
  const size_t test_at = by_attribute ? 1 : 0;
  const bool has_test = arguments.positional.size() > test_at;
  Items items;
  const Arguments operands = has_test ? arguments.rest(test_at + 1) : Arguments();
  for (const Value& item : elements_if_true(input)) {
    spend();
    const Value subject = follow(item, path);
    const bool passes =
        has_test ? apply_test(arguments.positional[test_at].text(), subject, operands) : subject.truth();
    if (passes == wanted) items.push_back(item);
  }
  return Value::list(std::move(items), Type::generator);
}

Value map_filter(const Value& input, Arguments& arguments) {
  Items items;
  if (arguments.positional.empty()) {
    const Value path = arguments.required(0, "attribute"), fallback = arguments.optional(0, "default");
    for (const Value& item : elements_if_true(input)) items.push_back(follow(item, path, fallback));
  } else {
    const std::string& name = arguments.positional[0].text();
    if (name == "map") fail("mapping 'map' is not supported");  // it would recurse outside the evaluator's limit
    const Arguments operands = arguments.rest(1);
    for (const Value& item : elements_if_true(input)) items.push_back(apply_filter(name, item, operands));
  }
  return Value::list(std::move(items), Type::generator);
}

Value join_filter(const Value& input, Arguments& arguments) {
  const std::string separator = str(arguments.optional(0, "d", {}));
  const Value path = arguments.optional(1, "attribute");
  std::string text;
  bool first = true;
  for (const Value& item : Elements(input)) {
    spend();
    if (!std::exchange(first, false)) text += separator;
    append_str(text, follow(item, path));
  }
  return Value::string(std::move(text));
}

Value sum_filter(const Value& input, Arguments& arguments) {
  const Value path = arguments.optional(0, "attribute");
  Value total = arguments.optional(1, "start", Value::integer(0));
  for (const Value& item : Elements(input)) {
    spend();
    total = apply(Operator::add, total, follow(item, path));
  }
  return total;
}

Value first_filter(const Value& input, Arguments& /*arguments*/) {
  if (input.is(Type::string)) return get_item(input, Value::integer(0));
  const Elements elements(input.is(Type::generator) ? Value::list(input.take(1)) : input);
  return elements.items().empty() ? Value() : elements.items().front();
}

Value last_filter(const Value& input, Arguments& /*arguments*/) {
  if (input.is_text()) return get_item(input, Value::integer(-1));
  return length(input) == 0 ? Value() : Elements(input).items().back();
}

Value reverse_filter(const Value& input, Arguments& /*arguments*/) {
  if (input.is_text()) return slice(input, Value::none(), Value::none(), Value::integer(-1));
  const Elements elements(input);
  return Value::list({elements.items().rbegin(), elements.items().rend()},
                     input.is(Type::generator) ? Type::list : Type::generator);
}

Value items_filter(const Value& input, Arguments& /*arguments*/) {
  return Value::list(input.is(Type::undefined) ? Items() : pairs_of(input), Type::generator);
}

Value length_filter(const Value& input, Arguments& /*arguments*/) { return Value::integer(length(input)); }

constexpr Builtin<Filter> kSequenceFilters[] = {
    {"length", length_filter},
    {"count", length_filter},
    {"list", [](const Value& input, Arguments&) { return Value::list(Elements(input).items()); }},
    {"items", items_filter},
    {"join", join_filter},
    {"first", first_filter},
    {"last", last_filter},
    {"reverse", reverse_filter},
    {"map", map_filter},
    {"select", select_filter<true, false>},
    {"reject", select_filter<false, false>},
    {"selectattr", select_filter<true, true>},
    {"rejectattr", select_filter<false, true>},
    {"sort", sort_filter},
    {"dictsort", dictsort_filter},
    {"unique", unique_filter},
    {"min", extreme_filter<Operator::less>},
    {"max", extreme_filter<Operator::greater>},
    {"sum", sum_filter},
};

}  // namespace

Filter find_sequence_filter(std::string_view name) { return find_builtin(kSequenceFilters, name); }

}  // namespace talus::jinja
