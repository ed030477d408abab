#pragma once

#include <string_view>
#include <vector>

#include "text/jinja/operators.h"
#include "text/jinja/value.h"

namespace talus::jinja {

// The comments list each kind's `operands`.
enum class ExpressionKind {
  literal,
  variable,
  list,         // the items
  tuple,        // the items
  dict,         // key, value, key, value...
  attribute,    // object
  item,         // object, key
  slice,        // object, start, stop, step
  call,         // function, arguments...
  filter,       // input, arguments...
  test,         // input, arguments...
  keyword,      // the value of a named argument
  sign,         // a number, which `value` multiplies
  binary,       // left, right
  comparison,   // left, then a `binary` for each link of the chain, holding its right side alone
  logical_and,  // left, right
  logical_or,   // left, right
  logical_not,  // operand
  conditional,  // condition, value if true, value if false
  body_text     // stands for the rendered body of a `set` or `filter` block
};

struct Expression {
  ExpressionKind kind = ExpressionKind::literal;
  Value value;  // a literal, or the name of a variable, attribute, filter, test or keyword
  std::vector<Expression> operands;
  Operator operation = Operator::add;
  int height = 1;
};

// The comments list each kind's `expressions` and `bodies`.
enum class StatementKind {
  output,        // value
  branch,        // a condition for each body, except a final else
  loop,          // target, iterable, condition if any; body, else body
  assign,        // target, value
  assign_block,  // target, filters around body_text; body
  filter_block,  // filters around body_text; body
  macro,         // name, then a `keyword` with its default for each parameter; body
  break_loop,
  continue_loop
};

struct Statement {
  StatementKind kind = StatementKind::output;
  int line = 0;
  std::vector<Expression> expressions;
  std::vector<std::vector<Statement>> bodies;
};

using Body = std::vector<Statement>;

// Throws Error, with the line, for bad syntax and for constructs that are not implemented.
Body parse(std::string_view source);

}  // namespace talus::jinja
