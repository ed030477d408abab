#pragma once

#include "text/jinja/value.h"

namespace talus::jinja {

enum class Operator {
  add,
  subtract,
  multiply,
  divide,
  floor_divide,
  modulo,
  power,
  concatenate,
  equal,
  not_equal,
  less,
  less_equal,
  greater,
  greater_equal,
  in,
  not_in
};

Value apply(Operator operation, const Value& left, const Value& right);

// `object.name` looks for a method and then for an item; `object[key]` does the reverse. A miss is undefined.
Value get_attribute(const Value& object, const Value& name);
Value get_item(const Value& object, const Value& key);
// The bounds are integers or None.
Value slice(const Value& object, const Value& start, const Value& stop, const Value& step);
size_t length(const Value& object);

// A count or position from a template, saturated far beyond any real length.
int64_t as_index(const Value& number);

}  // namespace talus::jinja
