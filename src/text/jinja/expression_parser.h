#pragma once

#include <string_view>
#include <utility>
#include <vector>

#include "text/jinja/lexer.h"
#include "text/jinja/syntax.h"

namespace talus::jinja {

// Reads lexemes in order, and parses expressions with Jinja's precedence.
class ExpressionParser {
 public:
  // `line` follows the progress, to place an error.
  ExpressionParser(std::vector<Lexeme> lexemes, int& line) : lexemes_(std::move(lexemes)), line_(line) {}

  const Lexeme& peek(size_t ahead = 0) const;
  const Lexeme& next();
  // `word` is a name or a symbol.
  bool sees(std::string_view word, size_t ahead = 0) const;
  bool accept(std::string_view word);
  void expect(std::string_view word);
  const Lexeme& expect(LexemeKind kind, std::string_view description);
  Value name();

  Expression expression();
  // An expression, or several with commas between. Without `conditional`, an `if` ends it.
  Expression tuple(bool conditional = true);
  // `name(arguments)`, applied to `input`.
  Expression filter(Expression input);

  static Expression node(ExpressionKind kind, std::vector<Expression> operands = {}, Value value = {});

  // How many `if` statements are open. Jinja lets their branches name a filter that does not exist, until it runs.
  int open_branches = 0;
  // The parameters of the macro being parsed, or null.
  const std::vector<Expression>* macro_parameters = nullptr;

 private:
  Expression logical(ExpressionKind kind);
  Expression negation();
  Expression comparison();
  Expression binary(int level);
  Expression unary(bool with_filters);
  Expression primary();
  Expression variable();
  Expression collection(ExpressionKind kind, std::string_view closer);
  Expression postfix(Expression object);
  Expression subscript(Expression object);
  Expression test(Expression input);
  // The subject, then the arguments in parentheses if there are any.
  std::vector<Expression> with_arguments(Expression subject);

  std::vector<Lexeme> lexemes_;
  size_t position_ = 0;
  int& line_;
  int depth_ = 0;
};

}  // namespace talus::jinja
