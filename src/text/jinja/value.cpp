#include "text/jinja/value.h"

#include <algorithm>

#include "base/error.h"
#include "text/jinja/limits.h"
#include "text/jinja/strings.h"

namespace talus::jinja {
namespace {

std::partial_ordering compare_numbers(const Value& left, const Value& right) {
  if (left.is_integral() && right.is_integral()) return left.as_integer() <=> right.as_integer();
  const auto exact = [](const Value& number) {
    return number.is(Type::real) ? number.as_real() : static_cast<long double>(number.as_integer());
  };
  return exact(left) <=> exact(right);
}

bool equal_members(const Members& left, const Members& right) {
  return left.size() == right.size() && std::all_of(left.begin(), left.end(), [&](const auto& member) {
           const Value* other = find_member(right, member.first);
           return other != nullptr && equal(member.second, *other);
         });
}

}  // namespace

Value::Value(Type type, std::shared_ptr<void> object, int depth)
    : object_(std::move(object)), type_(type), depth_(depth) {
  if (depth > kMaxValueDepth) fail("a value is nested deeper than {} levels", kMaxValueDepth);
}

Value Value::undefined(const Value& name) { return {Type::undefined, name.is_text() ? name.object_ : nullptr, 0}; }

Value Value::none() { return {Type::none, nullptr, 0}; }

Value Value::boolean(bool value) {
  Value result = integer(value ? 1 : 0);
  result.type_ = Type::boolean;
  return result;
}

Value Value::integer(Integer value) {
  Value result(Type::integer, nullptr, 0);
  result.integer_ = value;
  return result;
}

Value Value::real(double value) {
  Value result(Type::real, nullptr, 0);
  result.real_ = value;
  return result;
}

Value Value::string(std::string text, Type type) {
  check_text_size(text.size());
  spend_on_text(text.size());
  return {type, std::make_shared<std::string>(std::move(text)), 0};
}

Value Value::list(Items items, Type type) {
  check_item_count(items.size());
  spend(1 + items.size());
  int depth = 0;
  for (const Value& item : items) depth = std::max(depth, item.depth_);
  return {type, std::make_shared<Items>(std::move(items)), depth + 1};
}

Value Value::dict(Members members) {
  spend(1 + 2 * members.size());
  int depth = 0;
  for (const auto& [key, value] : members) depth = std::max({depth, key.depth_, value.depth_});
  return {Type::dict, std::make_shared<Members>(std::move(members)), depth + 1};
}

Value Value::name_space(Members& members) { return {Type::name_space, {std::shared_ptr<void>(), &members}, 0}; }

Value Value::loop(AttributeReader reader) {
  return {Type::loop, std::make_shared<AttributeReader>(std::move(reader)), 0};
}

Value Value::function(Function body, const Value* captured) {
  return {Type::function, std::make_shared<Function>(std::move(body)), captured != nullptr ? captured->depth_ + 1 : 0};
}

bool Value::truth() const {
  if (is(Type::undefined) || is(Type::none)) return false;
  if (is_integral()) return integer_ != 0;
  if (is(Type::real)) return real_ != 0;
  if (is_text()) return !text().empty();
  if (has_items()) return !items().empty();
  return !is(Type::dict) || !members().empty();
}

void Value::expect(bool matches, std::string_view wanted) const {
  if (!matches) fail("expected {}, not {}", wanted, describe());
}

Integer Value::as_integer() const {
  expect(is_integral(), "an integer");
  return integer_;
}

double Value::as_real() const {
  expect(is_number(), "a number");
  return is(Type::real) ? real_ : static_cast<double>(integer_);
}

const std::string& Value::text() const {
  expect(is_text(), "a string");
  return *static_cast<std::string*>(object_.get());
}

const Items& Value::items() const {
  expect(has_items(), "a list");
  return *static_cast<Items*>(object_.get());
}

const Members& Value::members() const {
  expect(is(Type::dict), "a dict");
  return *static_cast<Members*>(object_.get());
}

Members& Value::attributes() const {
  expect(is(Type::name_space), "a namespace");
  return *static_cast<Members*>(object_.get());
}

Value Value::loop_attribute(const Value& name) const {
  expect(is(Type::loop), "a loop");
  return (*static_cast<AttributeReader*>(object_.get()))(name);
}

Value Value::call(Arguments& arguments) const {
  expect(is(Type::function), "a function");
  Value result = (*static_cast<Function*>(object_.get()))(arguments);
  arguments.check_all_read();
  return result;
}

Items Value::take(size_t count) const {
  expect(is(Type::generator), "a generator");
  Items& left = *static_cast<Items*>(object_.get());
  spend(left.size());
  const auto end = left.begin() + static_cast<ptrdiff_t>(std::min(count, left.size()));
  Items taken(left.begin(), end);
  left.erase(left.begin(), end);
  return taken;
}

std::string Value::describe() const {
  if (is(Type::undefined) && object_)
    return fmt::format("undefined '{:.80}'", *static_cast<std::string*>(object_.get()));
  constexpr const char* kNames[] = {"an undefined value", "None",          "a boolean", "an integer",  "a float",
                                    "a string",           "a safe string", "a list",    "a tuple",     "a range",
                                    "a view of a dict",   "a generator",   "a dict",    "a namespace", "a loop",
                                    "a function"};
  return kNames[static_cast<int>(type_)];
}

bool equal(const Value& left, const Value& right) {
  spend();
  if (left.is_number() && right.is_number()) return std::is_eq(compare_numbers(left, right));
  if (left.is_text() && right.is_text()) {
    if (left.text().size() != right.text().size()) return false;
    spend(left.text().size() / kBytesPerStep);
    return left.text() == right.text();
  }
  if (left.type() != right.type()) return false;
  if (left.is(Type::undefined) || left.same_object(right)) return true;
  if (left.is(Type::view)) fail("comparing views of dicts is not supported");
  if (left.is_indexed()) {
    return std::equal(left.items().begin(), left.items().end(), right.items().begin(), right.items().end(), equal);
  }
  return left.is(Type::dict) && equal_members(left.members(), right.members());
}

std::partial_ordering compare(const Value& left, const Value& right) {
  spend();
  if (left.is_number() && right.is_number()) return compare_numbers(left, right);
  if (left.is_text() && right.is_text()) {
    spend_on_text(std::min(left.text().size(), right.text().size()));
    return left.text() <=> right.text();
  }
  if (left.type() != right.type() || !(left.is(Type::list) || left.is(Type::tuple))) {
    fail("cannot order {} and {}", left.describe(), right.describe());
  }
  const Items &first = left.items(), &second = right.items();
  const auto [in_first, in_second] = std::mismatch(first.begin(), first.end(), second.begin(), second.end(), equal);
  if (in_first == first.end() || in_second == second.end()) return first.size() <=> second.size();
  return compare(*in_first, *in_second);
}

bool is_hashable(const Value& key) {
  spend();
  if (key.is(Type::tuple)) return std::all_of(key.items().begin(), key.items().end(), is_hashable);
  return !key.is(Type::list) && !key.is(Type::dict);
}

const Value* find_member(const Members& members, const Value& key) {
  spend(members.size() / 8);
  for (const auto& [candidate, value] : members) {
    if (key.is_text() && candidate.is_text() && key.text().size() != candidate.text().size()) continue;
    if (equal(candidate, key)) return &value;
  }
  return nullptr;
}

void set_member(Members& members, const Value& key, Value value) {
  if (!is_hashable(key)) fail("{} cannot be a key", key.describe());
  for (auto& member : members) {
    if (!equal(member.first, key)) continue;
    member.second = std::move(value);
    return;
  }
  members.emplace_back(key, std::move(value));
}

Elements::Elements(const Value& iterable) : list_(iterable) {
  if (iterable.has_items()) return;
  Items items;
  if (iterable.is(Type::generator)) {
    items = iterable.take(kMaxItems);
  } else if (iterable.is(Type::dict)) {
    for (const auto& member : iterable.members()) items.push_back(member.first);
  } else if (iterable.is_text()) {
    for (std::string_view rest = iterable.text(); !rest.empty();) {
      const size_t bytes = first_character(rest).bytes;
      items.push_back(Value::string(rest.substr(0, bytes)));
      check_item_count(items.size());
      rest.remove_prefix(bytes);
    }
  } else if (!iterable.is(Type::undefined)) {
    fail("cannot loop over {}", iterable.describe());
  }
  list_ = Value::list(std::move(items));
}

const Value* Arguments::find(size_t position, std::string_view name) {
  const Value* found = nullptr;
  if (position < positional.size()) found = &positional[position];
  for (const auto& [key, value] : named) {
    if (found == nullptr && key.text() == name) found = &value;
  }
  if (found != nullptr) ++read_;
  return found;
}

Value Arguments::optional(size_t position, std::string_view name, Value fallback) {
  if (const Value* found = find(position, name)) return *found;
  return fallback;
}

Value Arguments::required(size_t position, std::string_view name) {
  const Value* found = find(position, name);
  if (found == nullptr) fail("the call lacks its argument '{}'", name);
  return *found;
}

const std::string* Arguments::text_or_null(size_t position, std::string_view name) {
  const Value* found = find(position, name);
  return found == nullptr || found->is(Type::none) ? nullptr : &found->text();
}

Arguments Arguments::rest(size_t skipped) {
  if (skipped > positional.size()) fail("the call lacks a positional argument");
  read_ = positional.size() + named.size();
  Arguments others;
  others.positional.assign(positional.begin() + static_cast<ptrdiff_t>(skipped), positional.end());
  others.named = named;
  return others;
}

void Arguments::check_all_read() const {
  if (read_ != positional.size() + named.size()) fail("the call has an argument that is unknown or not supported");
}

}  // namespace talus::jinja
