#include <deque>
#include <span>

#include "text/jinja/builtins.h"
#include "text/jinja/loop.h"
#include "text/jinja/print.h"
#include "text/jinja/template.h"

namespace talus::jinja {
namespace {

// The template, a macro call, a pass of a loop and a captured block each have one. An `if` does not.
struct Scope : std::enable_shared_from_this<Scope> {
  explicit Scope(const Scope* outer) : parent(outer) {}

  const Scope* parent;
  Members variables;
};

std::shared_ptr<Scope> inside(const Scope& outer) { return std::make_shared<Scope>(&outer); }

enum class Flow { onward, break_loop, continue_loop };

class Evaluator {
 public:
  int line() const { return line_; }

  Flow run(const Body& body, Scope& scope, std::string& out) {
    const Descent descent(depth_, kMaxEvaluationDepth);
    for (const Statement& statement : body) {
      spend();
      line_ = statement.line;
      if (const Flow flow = execute(statement, scope, out); flow != Flow::onward) return flow;
    }
    return Flow::onward;
  }

 private:
  Flow execute(const Statement& statement, Scope& scope, std::string& out) {
    const std::vector<Expression>& expressions = statement.expressions;
    switch (statement.kind) {
      case StatementKind::output:
        append_str(out, evaluate(expressions[0], scope));
        break;
      case StatementKind::branch:
        for (size_t i = 0; i < statement.bodies.size(); ++i) {
          if (i == expressions.size() || evaluate(expressions[i], scope).truth()) {
            return run(statement.bodies[i], scope, out);
          }
        }
        break;
      case StatementKind::loop:
        return run_loop(statement, scope, out);
      case StatementKind::assign:
        assign(expressions[0], evaluate(expressions[1], scope), scope);
        break;
      case StatementKind::assign_block:
      case StatementKind::filter_block:
        return run_captured(statement, scope, out);
      case StatementKind::macro:
        assign(expressions[0], define_macro(statement, scope), scope);
        break;
      case StatementKind::break_loop:
        return Flow::break_loop;
      case StatementKind::continue_loop:
        return Flow::continue_loop;
    }
    return Flow::onward;
  }

  Flow run_loop(const Statement& statement, Scope& scope, std::string& out) {
    const Expression& target = statement.expressions[0];
    Loop::Condition condition;
    if (statement.expressions.size() > 2) {
      condition = [&](const Value& item) {
        Scope trial(&scope);
        assign(target, item, trial);
        return evaluate(statement.expressions[2], trial).truth();
      };
    }
    const auto loop = std::make_shared<Loop>(evaluate(statement.expressions[1], scope), std::move(condition));
    const Value variable = Loop::variable(loop);
    bool finished_a_pass = false;  // Jinja runs `else` unless a pass reached the end of the body
    while (loop->advance()) {
      const std::shared_ptr<Scope> pass = inside(scope);
      assign(target, loop->item(), *pass);
      set_member(pass->variables, loop_name_, variable);
      const Flow flow = run(statement.bodies[0], *pass, out);
      if (flow == Flow::break_loop) break;
      finished_a_pass |= flow == Flow::onward;
    }
    return finished_a_pass ? Flow::onward : run(statement.bodies[1], *inside(scope), out);
  }

  Flow run_captured(const Statement& statement, Scope& scope, std::string& out) {
    const std::shared_ptr<Scope> inner = inside(scope);
    std::string text;
    if (const Flow flow = run(statement.bodies[0], *inner, text); flow != Flow::onward) return flow;
    body_text_ = Value::string(std::move(text));
    const Value result = evaluate(statement.expressions.back(), *inner);
    if (statement.kind == StatementKind::assign_block) {
      assign(statement.expressions[0], result, scope);
    } else {
      append_str(out, result);
    }
    return Flow::onward;
  }

  // The macro does not own the scope that it was defined in, since that scope owns the macro.
  Value define_macro(const Statement& macro, Scope& scope) {
    return Value::function([this, &macro, home = scope.weak_from_this()](Arguments& arguments) {
      const std::shared_ptr<Scope> outer = home.lock();
      if (!outer) fail("calling a macro outside the block that defines it is not supported");
      const std::shared_ptr<Scope> call = inside(*outer);
      const auto parameters = std::span(macro.expressions).subspan(1);
      for (size_t i = 0; i < parameters.size(); ++i) {
        const Value* given = arguments.find(i, parameters[i].value.text());
        set_member(call->variables, parameters[i].value, given ? *given : evaluate(parameters[i].operands[0], *call));
      }
      const int caller_line = line_;
      std::string text;
      run(macro.bodies[0], *call, text);
      line_ = caller_line;
      return Value::string(std::move(text));
    });
  }

  void assign(const Expression& target, const Value& value, Scope& scope) {
    if (target.kind == ExpressionKind::variable) return set_member(scope.variables, target.value, value);
    if (target.kind == ExpressionKind::attribute) {
      return set_member(evaluate(target.operands[0], scope).attributes(), target.value, value);
    }
    const Elements parts(value);
    if (parts.items().size() != target.operands.size()) {
      fail("cannot unpack {} values into {}", parts.items().size(), target.operands.size());
    }
    for (size_t i = 0; i < target.operands.size(); ++i) assign(target.operands[i], parts.items()[i], scope);
  }

  Value look_up(const Value& name, const Scope& innermost) {
    size_t passed = 0;
    for (const Scope* scope = &innermost; scope != nullptr; scope = scope->parent) {
      for (const auto& [key, value] : scope->variables) {
        if (++passed % 32 == 0) spend();
        if (key.text() == name.text()) return value;
      }
    }
    return find_global(name, namespaces_);
  }

  Value evaluate(const Expression& node, const Scope& scope) {
    spend();
    if (node.kind == ExpressionKind::literal) return node.value;
    if (node.kind == ExpressionKind::variable) return look_up(node.value, scope);
    if (node.kind == ExpressionKind::body_text) return body_text_;
    const Descent descent(depth_, kMaxEvaluationDepth);
    if (node.kind == ExpressionKind::list || node.kind == ExpressionKind::tuple || node.kind == ExpressionKind::dict) {
      return evaluate_collection(node, scope);
    }
    const Expression& first = node.operands[0];
    return evaluate_on(node.kind == ExpressionKind::call ? evaluate_callee(first, scope) : evaluate(first, scope), node,
                       scope);
  }

  // The sandbox of transformers refuses ns.list.append(), but some of Kimi K2's templates need it for past calls.
  Value evaluate_callee(const Expression& callee, const Scope& scope) {
    if (callee.kind == ExpressionKind::attribute && is_one_of(callee.value.text(), "append pop ")) {
      const Expression& list = callee.operands[0];
      if (list.kind == ExpressionKind::attribute && list.operands[0].kind == ExpressionKind::variable) {
        const Value owner = look_up(list.operands[0].value, scope);
        if (owner.is(Type::name_space)) return bind_list_change(owner, list.value, callee.value);
      }
    }
    return evaluate(callee, scope);
  }

  // The kinds that begin by evaluating their first operand.
  Value evaluate_on(const Value& first, const Expression& node, const Scope& scope) {
    const auto operand = [&](size_t index) { return evaluate(node.operands[index], scope); };
    switch (node.kind) {
      case ExpressionKind::attribute:
        return get_attribute(first, node.value);
      case ExpressionKind::item:
        return get_item(first, operand(1));
      case ExpressionKind::slice:
      case ExpressionKind::call:
      case ExpressionKind::filter:
      case ExpressionKind::test:
        return evaluate_with_arguments(first, node, scope);
      case ExpressionKind::sign:
        if (!first.is_number()) fail("cannot give a sign to {}", first.describe());
        return apply(Operator::multiply, first, node.value);
      case ExpressionKind::binary:
        return apply(node.operation, first, operand(1));
      case ExpressionKind::comparison:
        return Value::boolean(chain_holds(first, node, scope));
      case ExpressionKind::logical_and:
      case ExpressionKind::logical_or:
        return first.truth() == (node.kind == ExpressionKind::logical_or) ? first : operand(1);
      case ExpressionKind::logical_not:
        return Value::boolean(!first.truth());
      case ExpressionKind::conditional:
        return operand(first.truth() ? 1 : 2);
      default:  // a keyword
        return first;
    }
  }

  Value evaluate_with_arguments(const Value& first, const Expression& node, const Scope& scope) {
    Arguments arguments;
    for (const Expression& operand : std::span(node.operands).subspan(1)) {
      Value value = evaluate(operand, scope);
      if (operand.kind == ExpressionKind::keyword) {
        arguments.named.emplace_back(operand.value, std::move(value));
      } else {
        arguments.positional.push_back(std::move(value));
      }
    }
    if (node.kind == ExpressionKind::call) return first.call(arguments);
    if (node.kind == ExpressionKind::filter) return apply_filter(node.value.text(), first, std::move(arguments));
    if (node.kind == ExpressionKind::slice) {
      return slice(first, arguments.positional[0], arguments.positional[1], arguments.positional[2]);
    }
    return Value::boolean(apply_test(node.value.text(), first, std::move(arguments)));
  }

  bool chain_holds(Value left, const Expression& chain, const Scope& scope) {
    for (const Expression& link : std::span(chain.operands).subspan(1)) {
      Value right = evaluate(link.operands[0], scope);
      if (!apply(link.operation, left, right).truth()) return false;
      left = std::move(right);
    }
    return true;
  }

  Value evaluate_collection(const Expression& node, const Scope& scope) {
    Items items;
    for (const Expression& operand : node.operands) items.push_back(evaluate(operand, scope));
    if (node.kind != ExpressionKind::dict) {
      return Value::list(std::move(items), node.kind == ExpressionKind::list ? Type::list : Type::tuple);
    }
    Members members;
    for (size_t i = 0; i < items.size(); i += 2) set_member(members, items[i], items[i + 1]);
    return Value::dict(std::move(members));
  }

  const Value loop_name_ = Value::string("loop");
  Value body_text_;
  std::deque<Members> namespaces_;
  int line_ = 1;
  int depth_ = 0;
};

}  // namespace

std::string Template::render(Members variables, int64_t max_steps) const {
  Evaluator evaluator;
  const auto scope = std::make_shared<Scope>(nullptr);
  scope->variables = std::move(variables);
  const StepBudget budget(max_steps);
  std::string out;
  try {
    evaluator.run(body_, *scope, out);
  } catch (const Raised&) {
    throw;
  } catch (const Error& error) {
    fail("line {}: {}", evaluator.line(), error.what());
  }
  return out;
}

}  // namespace talus::jinja
