#pragma once

#include <compare>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace talus::jinja {

class Arguments;
class Value;

using Integer = __int128;  // holds JSON's signed and unsigned 64-bit numbers; overflow is an error
using Items = std::vector<Value>;
using Members = std::vector<std::pair<Value, Value>>;  // in order of insertion
using Function = std::function<Value(Arguments&)>;
using AttributeReader = std::function<Value(const Value& name)>;

enum class Type : uint8_t {
  undefined,
  none,
  boolean,
  integer,
  real,
  string,
  markup,  // a string marked `safe`, which escapes the HTML in whatever is added to it
  list,
  tuple,
  range,
  view,       // of a dict's keys, values or items
  generator,  // what `select` and `map` give: always true, with no length, and read once
  dict,
  name_space,
  loop,
  function
};

// A Python value. Copies share their contents, and only namespaces and generators ever change.
class Value {
 public:
  Value() = default;  // undefined
  static Value undefined(const Value& name);
  static Value none();
  static Value boolean(bool value);
  static Value integer(Integer value);
  static Value real(double value);
  static Value string(std::string text, Type type = Type::string);
  static Value string(std::string_view text) { return string(std::string(text)); }
  static Value string(const char* text) { return string(std::string(text)); }
  static Value list(Items items, Type type = Type::list);
  static Value dict(Members members);  // the keys are distinct
  // `members` outlives the value. It is not owned, because a namespace can hold itself.
  static Value name_space(Members& members);
  static Value loop(AttributeReader reader);
  // `captured` is the value that `body` keeps alive, if any.
  static Value function(Function body, const Value* captured = nullptr);

  Type type() const { return type_; }
  bool is(Type type) const { return type_ == type; }
  bool is_integral() const { return is(Type::boolean) || is(Type::integer); }
  bool is_number() const { return is_integral() || is(Type::real); }
  bool is_text() const { return is(Type::string) || is(Type::markup); }
  bool is_indexed() const { return is(Type::list) || is(Type::tuple) || is(Type::range); }
  bool has_items() const { return is_indexed() || is(Type::view); }
  bool truth() const;

  // Each throws Error for a value of another type.
  Integer as_integer() const;
  double as_real() const;
  const std::string& text() const;
  const Items& items() const;
  const Members& members() const;
  Members& attributes() const;  // of a namespace
  Value loop_attribute(const Value& name) const;
  Value call(Arguments& arguments) const;

  // Removes up to `count` of a generator's items.
  Items take(size_t count) const;
  // "a string", or "undefined 'name'", for messages.
  std::string describe() const;
  bool is_shared() const { return object_.use_count() > 1; }
  bool same_object(const Value& other) const { return type_ == other.type_ && object_ == other.object_; }

 private:
  Value(Type type, std::shared_ptr<void> object, int depth);
  void expect(bool matches, std::string_view wanted) const;

  Integer integer_ = 0;
  std::shared_ptr<void> object_;
  double real_ = 0;
  Type type_ = Type::undefined;
  int depth_ = 0;  // bounded, so that comparing, printing and freeing cannot exhaust the stack
};

bool equal(const Value& left, const Value& right);
// Throws Error if Python does not order the two.
std::partial_ordering compare(const Value& left, const Value& right);

bool is_hashable(const Value& key);
const Value* find_member(const Members& members, const Value& key);
void set_member(Members& members, const Value& key, Value value);

// What a `for` loop would visit: items, keys or characters.
class Elements {
 public:
  explicit Elements(const Value& iterable);
  const Items& items() const { return list_.items(); }
  Items::const_iterator begin() const { return items().begin(); }
  Items::const_iterator end() const { return items().end(); }

 private:
  Value list_;
};

// A call's arguments. The callee reads each parameter once, and any argument left unread is an error.
class Arguments {
 public:
  Items positional;
  Members named;

  const Value* find(size_t position, std::string_view name);
  Value optional(size_t position, std::string_view name, Value fallback = Value::none());
  Value required(size_t position, std::string_view name);
  bool flag(size_t position, std::string_view name) { return optional(position, name).truth(); }
  // Null for an absent argument and for None.
  const std::string* text_or_null(size_t position, std::string_view name);
  // All but the first `skipped` positional arguments, which the caller has read.
  Arguments rest(size_t skipped);
  void check_all_read() const;

 private:
  size_t read_ = 0;
};

}  // namespace talus::jinja
