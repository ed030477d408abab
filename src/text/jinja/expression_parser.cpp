#include "text/jinja/expression_parser.h"

#include <algorithm>

#include "text/jinja/builtins.h"
#include "text/jinja/limits.h"

namespace talus::jinja {
namespace {

struct OperatorSign {
  std::string_view sign;
  Operator operation;
  int level;  // higher binds tighter
};

constexpr int kComparisonLevel = 0, kTightestLevel = 4;
constexpr OperatorSign kOperatorSigns[] = {
    {"==", Operator::equal, 0},        {"!=", Operator::not_equal, 0}, {"<", Operator::less, 0},
    {"<=", Operator::less_equal, 0},   {">", Operator::greater, 0},    {">=", Operator::greater_equal, 0},
    {"in", Operator::in, 0},           {"+", Operator::add, 1},        {"-", Operator::subtract, 1},
    {"~", Operator::concatenate, 2},   {"*", Operator::multiply, 3},   {"/", Operator::divide, 3},
    {"//", Operator::floor_divide, 3}, {"%", Operator::modulo, 3},     {"**", Operator::power, 4}};

// Jinja has these, so a template may rely on them.
constexpr std::string_view kMissingFilters =
    "attr batch center filesizeformat forceescape groupby pprint random slice striptags truncate urlencode urlize "
    "wordcount wordwrap xmlattr ";

std::optional<Operator> accept_operator(ExpressionParser& parser, int level) {
  if (level == kComparisonLevel && parser.sees("in", 1) && parser.accept("not")) {
    parser.next();
    return Operator::not_in;
  }
  for (const OperatorSign& entry : kOperatorSigns) {
    if (entry.level == level && parser.accept(entry.sign)) return entry.operation;
  }
  return std::nullopt;
}

// A braced list would copy each subtree.
template <class... Operands>
std::vector<Expression> operands_of(Operands... operands) {
  std::vector<Expression> result;
  (result.push_back(std::move(operands)), ...);
  return result;
}

Expression literal(Value value) { return {.value = std::move(value)}; }

Expression operation_on(Operator operation, std::vector<Expression> operands) {
  Expression result = ExpressionParser::node(ExpressionKind::binary, std::move(operands));
  result.operation = operation;
  return result;
}

}  // namespace

const Lexeme& ExpressionParser::peek(size_t ahead) const {
  return lexemes_[std::min(position_ + ahead, lexemes_.size() - 1)];
}

const Lexeme& ExpressionParser::next() {
  const Lexeme& lexeme = peek();
  line_ = lexeme.line;
  ++position_;
  return lexeme;
}

bool ExpressionParser::sees(std::string_view word, size_t ahead) const {
  const Lexeme& lexeme = peek(ahead);
  return (lexeme.kind == LexemeKind::name || lexeme.kind == LexemeKind::symbol) && lexeme.text == word;
}

bool ExpressionParser::accept(std::string_view word) {
  if (!sees(word)) return false;
  next();
  return true;
}

void ExpressionParser::expect(std::string_view word) {
  if (!accept(word)) fail("expected '{}', not '{:.40}'", word, next().text);
}

const Lexeme& ExpressionParser::expect(LexemeKind kind, std::string_view description) {
  const Lexeme& lexeme = next();
  if (lexeme.kind != kind) fail("expected {}, not '{:.40}'", description, lexeme.text);
  return lexeme;
}

Value ExpressionParser::name() { return Value::string(expect(LexemeKind::name, "a name").text); }

Expression ExpressionParser::node(ExpressionKind kind, std::vector<Expression> operands, Value value) {
  int height = 0;
  for (const Expression& operand : operands) height = std::max(height, operand.height);
  if (height >= kMaxSyntaxDepth) fail("nested deeper than {} levels", kMaxSyntaxDepth);
  return {.kind = kind, .value = std::move(value), .operands = std::move(operands), .height = height + 1};
}

Expression ExpressionParser::tuple(bool conditional) {
  const auto element = [&] { return conditional ? expression() : logical(ExpressionKind::logical_or); };
  Expression first = element();
  if (!sees(",")) return first;
  std::vector<Expression> items = operands_of(std::move(first));
  while (accept(",") && !sees(")") && peek().kind != LexemeKind::tag_end && peek().kind != LexemeKind::output_end) {
    items.push_back(element());
  }
  return node(ExpressionKind::tuple, std::move(items));
}

Expression ExpressionParser::expression() {
  const Descent descent(depth_, kMaxSyntaxDepth);
  Expression result = logical(ExpressionKind::logical_or);
  while (accept("if")) {
    Expression condition = logical(ExpressionKind::logical_or);
    Expression otherwise = accept("else") ? expression() : literal({});
    result =
        node(ExpressionKind::conditional, operands_of(std::move(condition), std::move(result), std::move(otherwise)));
  }
  return result;
}

Expression ExpressionParser::logical(ExpressionKind kind) {
  const bool is_or = kind == ExpressionKind::logical_or;
  const auto operand = [&] { return is_or ? logical(ExpressionKind::logical_and) : negation(); };
  Expression result = operand();
  while (accept(is_or ? "or" : "and")) result = node(kind, operands_of(std::move(result), operand()));
  return result;
}

Expression ExpressionParser::negation() {
  if (!accept("not")) return comparison();
  const Descent descent(depth_, kMaxSyntaxDepth);
  return node(ExpressionKind::logical_not, operands_of(negation()));
}

Expression ExpressionParser::comparison() {
  std::vector<Expression> chain = operands_of(binary(kComparisonLevel + 1));
  while (const std::optional<Operator> operation = accept_operator(*this, kComparisonLevel)) {
    chain.push_back(operation_on(*operation, operands_of(binary(kComparisonLevel + 1))));
  }
  if (chain.size() == 1) return std::move(chain[0]);
  return node(ExpressionKind::comparison, std::move(chain));
}

Expression ExpressionParser::binary(int level) {
  const auto operand = [&] { return level == kTightestLevel ? unary(true) : binary(level + 1); };
  Expression result = operand();
  while (const std::optional<Operator> operation = accept_operator(*this, level)) {
    result = operation_on(*operation, operands_of(std::move(result), operand()));
  }
  return result;
}

Expression ExpressionParser::unary(bool with_filters) {
  const Descent descent(depth_, kMaxSyntaxDepth);
  Expression result;
  if (sees("-") || sees("+")) {
    const Value sign = Value::integer(next().text == "-" ? -1 : 1);
    result = node(ExpressionKind::sign, operands_of(unary(false)), sign);
  } else {
    result = postfix(primary());
  }
  while (with_filters) {
    if (accept("|")) {
      result = filter(std::move(result));
    } else if (accept("is")) {
      result = test(std::move(result));
    } else {
      break;
    }
  }
  return result;
}

Expression ExpressionParser::primary() {
  if (peek().kind == LexemeKind::name) return variable();
  if (peek().kind == LexemeKind::number) return literal(next().number);
  if (peek().kind == LexemeKind::string) {
    std::string text;
    while (peek().kind == LexemeKind::string) text += next().text;
    return literal(Value::string(std::move(text)));
  }
  if (accept("[")) return collection(ExpressionKind::list, "]");
  if (accept("{")) return collection(ExpressionKind::dict, "}");
  if (!accept("(")) fail("expected an expression, not '{:.40}'", next().text);
  Expression inner = sees(")") ? node(ExpressionKind::tuple) : tuple();
  expect(")");
  return inner;
}

Expression ExpressionParser::variable() {
  const Value word = name();
  if (is_one_of(word.text(), "true True ")) return literal(Value::boolean(true));
  if (is_one_of(word.text(), "false False ")) return literal(Value::boolean(false));
  if (is_one_of(word.text(), "none None ")) return literal(Value::none());
  if (macro_parameters != nullptr && is_one_of(word.text(), "varargs kwargs caller ") &&
      std::none_of(macro_parameters->begin(), macro_parameters->end(),
                   [&](const Expression& parameter) { return equal(parameter.value, word); })) {
    fail("'{}' is not supported in a macro", word.text());
  }
  return node(ExpressionKind::variable, {}, word);
}

Expression ExpressionParser::collection(ExpressionKind kind, std::string_view closer) {
  std::vector<Expression> operands;
  while (!accept(closer)) {
    operands.push_back(expression());
    if (kind == ExpressionKind::dict) {
      expect(":");
      operands.push_back(expression());
    }
    if (!sees(closer)) expect(",");
  }
  return node(kind, std::move(operands));
}

Expression ExpressionParser::postfix(Expression object) {
  while (true) {
    if (sees("(")) {
      object = node(ExpressionKind::call, with_arguments(std::move(object)));
    } else if (accept("[")) {
      object = subscript(std::move(object));
      expect("]");
    } else if (!accept(".")) {
      return object;
    } else if (peek().kind == LexemeKind::number) {
      object = node(ExpressionKind::item, operands_of(std::move(object), literal(next().number)));
    } else {
      object = node(ExpressionKind::attribute, operands_of(std::move(object)), name());
    }
  }
}

Expression ExpressionParser::subscript(Expression object) {
  const auto bound = [&] { return sees(":") || sees("]") ? literal(Value::none()) : expression(); };
  Expression start = sees(":") ? literal(Value::none()) : expression();
  if (!accept(":")) return node(ExpressionKind::item, operands_of(std::move(object), std::move(start)));
  Expression stop = bound();
  Expression step = accept(":") ? bound() : literal(Value::none());
  return node(ExpressionKind::slice,
              operands_of(std::move(object), std::move(start), std::move(stop), std::move(step)));
}

std::vector<Expression> ExpressionParser::with_arguments(Expression subject) {
  std::vector<Expression> operands = operands_of(std::move(subject));
  if (!accept("(")) return operands;
  while (!accept(")")) {
    if (sees("*") || sees("**")) fail("unpacking arguments with * is not supported");
    if (sees("=", 1)) {
      const Value keyword = name();
      next();
      operands.push_back(node(ExpressionKind::keyword, operands_of(expression()), keyword));
    } else {
      if (operands.back().kind == ExpressionKind::keyword) fail("a positional argument follows a named one");
      operands.push_back(expression());
    }
    if (!sees(")")) expect(",");
  }
  return operands;
}

Expression ExpressionParser::filter(Expression input) {
  const Value word = name();
  if (find_filter(word.text()) == nullptr && (open_branches == 0 || is_one_of(word.text(), kMissingFilters))) {
    fail("the filter '{:.40}' is not supported", word.text());
  }
  return node(ExpressionKind::filter, with_arguments(std::move(input)), word);
}

Expression ExpressionParser::test(Expression input) {
  const bool negated = accept("not");
  const Value word = name();
  if (find_test(word.text()) == nullptr && open_branches == 0) fail("the test '{:.40}' is not supported", word.text());
  const LexemeKind kind = peek().kind;
  const bool bare_argument = kind == LexemeKind::string || kind == LexemeKind::number || sees("[") || sees("{") ||
                             (kind == LexemeKind::name && !is_one_of(peek().text, "else or and "));
  std::vector<Expression> operands = with_arguments(std::move(input));
  if (bare_argument) operands.push_back(postfix(primary()));
  Expression result = node(ExpressionKind::test, std::move(operands), word);
  if (!negated) return result;
  return node(ExpressionKind::logical_not, operands_of(std::move(result)));
}

}  // namespace talus::jinja
