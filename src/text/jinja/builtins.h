#pragma once

#include <deque>
#include <optional>
#include <string_view>

#include "base/error.h"
#include "text/jinja/value.h"

namespace talus::jinja {

using Filter = Value (*)(const Value& input, Arguments& arguments);
using Test = bool (*)(const Value& input, Arguments& arguments);

// Null for a name that is not implemented.
Filter find_filter(std::string_view name);
Filter find_sequence_filter(std::string_view name);
Test find_test(std::string_view name);

Value apply_filter(std::string_view name, const Value& input, Arguments arguments);
bool apply_test(std::string_view name, const Value& input, Arguments arguments);

// `object.name`, if Python's type has a method of that name.
std::optional<Value> bind_method(const Value& object, const Value& name);
// `name_space.list.method`, for `append` and `pop`. Values never change, so these replace the namespace's list.
Value bind_list_change(const Value& name_space, const Value& list, const Value& method);
// A dict's (key, value) tuples.
Items pairs_of(const Value& dict);

// Undefined for an unknown name. `namespaces` stores those that the template creates.
Value find_global(const Value& name, std::deque<Members>& namespaces);

// What raise_exception() throws: the template's own words.
class Raised : public Error {
 public:
  using Error::Error;
};

template <class Body>
struct Builtin {
  std::string_view name;
  Body body;
};

template <class Body, size_t N>
Body find_builtin(const Builtin<Body> (&table)[N], std::string_view name) {
  for (const Builtin<Body>& entry : table) {
    if (entry.name == name) return entry.body;
  }
  return nullptr;
}

// Whether `word` is in a list with one space after each word.
inline bool is_one_of(std::string_view word, std::string_view words) {
  for (size_t end = 0; (end = words.find(' ')) != std::string_view::npos; words.remove_prefix(end + 1)) {
    if (words.substr(0, end) == word) return true;
  }
  return false;
}

}  // namespace talus::jinja
