#pragma once

#include <string>
#include <string_view>

#include "text/jinja/limits.h"
#include "text/jinja/syntax.h"
#include "text/jinja/value.h"

namespace talus::jinja {

// A template in the dialect of transformers' chat templates. Any thread may render it.
class Template {
 public:
  // Throws Error for bad syntax and for constructs that are not implemented.
  explicit Template(std::string_view source) : body_(parse(source)) {}

  // Throws Error: the template's own message from raise_exception(), or else the line and the cause.
  std::string render(Members variables, int64_t max_steps = kMaxSteps) const;

 private:
  Body body_;
};

}  // namespace talus::jinja
