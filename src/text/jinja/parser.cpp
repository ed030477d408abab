#include "text/jinja/builtins.h"
#include "text/jinja/expression_parser.h"
#include "text/jinja/limits.h"
#include "text/jinja/syntax.h"

namespace talus::jinja {
namespace {

class StatementParser {
 public:
  explicit StatementParser(ExpressionParser& input) : input_(input) {}

  // Parses up to a tag whose name is in `enders`, and stops at that name. With no enders, parses to the end.
  Body body(std::string_view enders) {
    const Descent descent(depth_, kMaxSyntaxDepth);
    Body statements;
    while (true) {
      const Lexeme& lexeme = input_.next();
      Statement statement{.line = lexeme.line};
      if (lexeme.kind == LexemeKind::end) {
        if (!enders.empty()) fail("expected '{}' before the end of the template", enders.substr(0, enders.find(' ')));
        return statements;
      }
      if (lexeme.kind == LexemeKind::text) {
        statement.expressions.push_back({.value = Value::string(lexeme.text)});
      } else if (lexeme.kind == LexemeKind::output_begin) {
        statement.expressions.push_back(input_.tuple());
        input_.expect(LexemeKind::output_end, "'}}'");
      } else {
        if (input_.peek().kind == LexemeKind::name && is_one_of(input_.peek().text, enders)) return statements;
        tag(statement);
        end_tag();
      }
      statements.push_back(std::move(statement));
    }
  }

 private:
  void end_tag() { input_.expect(LexemeKind::tag_end, "'%}'"); }

  // The rest of an opening tag, and the body after it.
  void add_body(Statement& statement, std::string_view enders) {
    input_.accept(":");
    end_tag();
    statement.bodies.push_back(body(enders));
  }

  void add_last_body(Statement& statement, std::string_view ender) {
    add_body(statement, ender);
    input_.next();
  }

  void tag(Statement& statement) {
    const std::string word = input_.name().text();
    if (word == "if") return branch(statement);
    if (word == "for") return loop(statement);
    if (word == "set") return assignment(statement);
    if (word == "macro") return macro(statement);
    if (word == "filter" || word == "generation") {
      // transformers' `generation` only marks the assistant's text for training.
      const Expression text = ExpressionParser::node(ExpressionKind::body_text);
      statement.kind = StatementKind::filter_block;
      statement.expressions.push_back(word == "filter" ? filters(input_.filter(text)) : text);
      return add_last_body(statement, "end" + word + " ");
    }
    if (word != "break" && word != "continue") fail("the tag '{:.40}' is misplaced or not supported", word);
    if (!in_loop_) fail("'{}' is outside a loop", word);
    statement.kind = word == "break" ? StatementKind::break_loop : StatementKind::continue_loop;
  }

  void branch(Statement& statement) {
    statement.kind = StatementKind::branch;
    ++input_.open_branches;
    do {
      statement.expressions.push_back(input_.tuple(false));
      add_body(statement, "endif elif else ");
    } while (input_.accept("elif"));
    if (input_.accept("else")) add_body(statement, "endif ");
    input_.next();
    --input_.open_branches;
  }

  void loop(Statement& statement) {
    statement.kind = StatementKind::loop;
    statement.expressions.push_back(targets());
    input_.expect("in");
    statement.expressions.push_back(input_.tuple(false));
    if (input_.accept("if")) statement.expressions.push_back(input_.expression());
    if (input_.sees("recursive")) fail("recursive loops are not supported");
    const bool was_in_loop = std::exchange(in_loop_, true);
    add_body(statement, "endfor else ");
    in_loop_ = was_in_loop;
    if (input_.accept("else")) add_body(statement, "endfor ");
    statement.bodies.resize(2);
    input_.next();
  }

  void assignment(Statement& statement) {
    statement.expressions.push_back(targets());
    if (input_.accept("=")) {
      statement.kind = StatementKind::assign;
      statement.expressions.push_back(input_.tuple());
    } else {
      statement.kind = StatementKind::assign_block;
      statement.expressions.push_back(filters(ExpressionParser::node(ExpressionKind::body_text)));
      add_last_body(statement, "endset ");
    }
  }

  void macro(Statement& statement) {
    statement.kind = StatementKind::macro;
    statement.expressions.push_back(variable());
    input_.expect("(");
    while (!input_.accept(")")) {
      const Value name = input_.name();
      const Expression fallback =
          input_.accept("=") ? input_.expression() : Expression{.value = Value::undefined(name)};
      statement.expressions.push_back(ExpressionParser::node(ExpressionKind::keyword, {fallback}, name));
      if (!input_.sees(")")) input_.expect(",");
    }
    const bool was_in_loop = std::exchange(in_loop_, false);
    const auto* outer_parameters = std::exchange(input_.macro_parameters, &statement.expressions);
    add_last_body(statement, "endmacro ");
    input_.macro_parameters = outer_parameters;
    in_loop_ = was_in_loop;
  }

  Expression filters(Expression input) {
    while (input_.accept("|")) input = input_.filter(std::move(input));
    return input;
  }

  Expression variable() { return ExpressionParser::node(ExpressionKind::variable, {}, input_.name()); }

  // What is assigned to: a variable, a namespace's attribute, or a tuple of targets.
  Expression targets() {
    const Descent descent(depth_, kMaxSyntaxDepth);
    std::vector<Expression> items;
    do {
      if (!items.empty() && (input_.sees(")") || input_.sees("in"))) break;
      items.push_back(target());
      if (items.size() == 1 && !input_.sees(",")) return std::move(items[0]);
    } while (input_.accept(","));
    return ExpressionParser::node(ExpressionKind::tuple, std::move(items));
  }

  Expression target() {
    if (input_.accept("(")) {
      Expression inner = targets();
      input_.expect(")");
      return inner;
    }
    Expression name = variable();
    if (!input_.accept(".")) return name;
    return ExpressionParser::node(ExpressionKind::attribute, {name}, input_.name());
  }

  ExpressionParser& input_;
  int depth_ = 0;
  bool in_loop_ = false;
};

}  // namespace

Body parse(std::string_view source) {
  if (source.size() > kMaxSourceBytes) fail("the template is larger than {} MiB", kMaxSourceBytes >> 20);
  int line = 1;
  try {
    ExpressionParser input(lex(source, line), line);
    return StatementParser(input).body("");
  } catch (const Error& error) {
    fail("line {}: {}", line, error.what());
  }
}

}  // namespace talus::jinja
