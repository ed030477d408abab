#pragma once

#include <functional>
#include <memory>

#include "text/jinja/value.h"

namespace talus::jinja {

// A `for` loop's progress. Its condition is tried only as far ahead as needed, since the body may change the outcome.
class Loop {
 public:
  using Condition = std::function<bool(const Value& item)>;

  Loop(const Value& iterable, Condition condition) : source_(iterable), condition_(std::move(condition)) {}

  // Moves to the next item; false at the end.
  bool advance() { return reaches(++index_); }
  Value item() const { return accepted_[index_]; }

  // The template's `loop` variable. It works while the loop lives.
  static Value variable(const std::shared_ptr<Loop>& loop);

 private:
  bool reaches(size_t index);
  Value attribute(const Value& name);

  Elements source_;
  Condition condition_;  // may be empty
  size_t tried_ = 0;
  Items accepted_;
  size_t index_ = SIZE_MAX;  // before the first
};

}  // namespace talus::jinja
