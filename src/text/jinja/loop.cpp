#include "text/jinja/loop.h"

#include "base/error.h"
#include "text/jinja/limits.h"

namespace talus::jinja {

Value Loop::variable(const std::shared_ptr<Loop>& loop) {
  return Value::loop([weak = std::weak_ptr(loop)](const Value& name) {
    const std::shared_ptr<Loop> alive = weak.lock();
    if (!alive) fail("using 'loop' after its loop has ended is not supported");
    return alive->attribute(name);
  });
}

bool Loop::reaches(size_t index) {
  while (accepted_.size() <= index && tried_ < source_.items().size()) {
    spend();
    const Value& item = source_.items()[tried_++];
    if (!condition_ || condition_(item)) accepted_.push_back(item);
  }
  return index < accepted_.size();
}

Value Loop::attribute(const Value& name) {
  const std::string& word = name.text();
  if (word == "index0") return Value::integer(index_);
  if (word == "index") return Value::integer(index_ + 1);
  if (word == "first") return Value::boolean(index_ == 0);
  if (word == "last") return Value::boolean(!reaches(index_ + 1));
  if (word == "previtem" && index_ > 0) return accepted_[index_ - 1];
  if (word == "nextitem" && reaches(index_ + 1)) return accepted_[index_ + 1];
  if (word == "depth" || word == "depth0") return Value::integer(word == "depth" ? 1 : 0);
  if (word == "length" || word == "revindex" || word == "revindex0") {
    reaches(SIZE_MAX);
    return Value::integer(accepted_.size() - (word == "length" ? 0 : word == "revindex" ? index_ : index_ + 1));
  }
  if (word == "cycle") {
    return Value::function([index = index_](Arguments& arguments) {
      const Items choices = arguments.rest(0).positional;
      if (choices.empty()) fail("loop.cycle needs an argument");
      return choices[index % choices.size()];
    });
  }
  if (word == "changed") fail("loop.changed is not supported");
  return Value::undefined(name);
}

}  // namespace talus::jinja
