// Runs a template's statements.
#include "text/jinja/interpreter.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/error.h"
#include "text/jinja/access.h"
#include "text/jinja/builtins/globals.h"
#include "text/jinja/evaluator.h"
#include "text/jinja/printing.h"
#include "text/jinja/syntax/lexer.h"

namespace lorafleet::text::jinja {
namespace {

using Form = Statement::Form;

// How a block ended.
enum class Flow { kNormal, kBreak, kContinue };

void assign(const Expression& target, const Value& value, Scope& scope) {
  if (target.form == Expression::Form::kVariable) return scope.set(target.name, value);
  if (target.form == Expression::Form::kAttribute) {
    return set_member(scope.get(target.operands[0].name).as_namespace(), Value::string(target.name), value);
  }
  const Value parts = iterate(value);
  if (parts.as_items().size() != target.operands.size()) {
    fail(fmt::format("{} values cannot be unpacked into {} names", parts.as_items().size(),
                     target.operands.size()));
  }
  for (size_t i = 0; i < target.operands.size(); ++i) assign(target.operands[i], parts.as_items()[i], scope);
}

void check_arguments(const Statement& macro, const Arguments& arguments) {
  const auto& parameters = macro.expressions;
  if (arguments.positional.size() > parameters.size()) {
    fail(fmt::format("the macro '{}' takes at most {} arguments", macro.name, parameters.size()));
  }
  const auto unfilled = std::span(parameters).subspan(arguments.positional.size());
  for (const auto& [name, value] : arguments.named) {
    if (std::ranges::count(unfilled, name.as_string(), &Expression::label) == 0) {
      fail(fmt::format("the macro '{}' takes no argument '{}'", macro.name, name.as_string()));
    }
  }
}

class Interpreter {
 public:
  explicit Interpreter(Budget& budget) : budget_(budget) {}

  Flow run(const Block& block, Scope& scope, std::string& output) {
    for (const Statement& statement : block) {
      const Flow flow = run(statement, scope, output);
      if (flow != Flow::kNormal) return flow;
    }
    return Flow::kNormal;
  }

 private:
  Value evaluate(const Expression& expression, const Scope& scope) {
    return Evaluator(scope, budget_).evaluate(expression);
  }

  Flow run(const Statement& statement, Scope& scope, std::string& output) {
    const Nesting nesting = budget_.enter(statement.line);
    const auto& expressions = statement.expressions;
    switch (statement.form) {
      case Form::kOutput:
        write(evaluate(expressions[0], scope), output);
        break;
      case Form::kIf:
        return run(evaluate(expressions[0], scope).truthy() ? statement.body : statement.otherwise, scope,
                   output);
      case Form::kFor:
        return run_loop(statement, scope, output);
      case Form::kSet:
        assign(expressions[0], evaluate(expressions[1], scope), scope);
        break;
      case Form::kSetBlock:
      case Form::kFilterBlock:
        return run_capture(statement, scope, output);
      case Form::kMacro:
        define_macro(statement, scope);
        break;
      case Form::kScope:
        return run_scope(statement, scope, output);
      case Form::kBreak:
        return Flow::kBreak;
      case Form::kContinue:
        return Flow::kContinue;
    }
    return Flow::kNormal;
  }

  void write(const Value& value, std::string& output) {
    budget_.spend_on_whole(value);
    output += to_text(value);
    check_bytes(output.size());
  }

  Value items_to_visit(const Statement& loop, const Scope& scope) {
    Value all = iterate(evaluate(loop.expressions[1], scope));
    budget_.spend_on_surface(all);
    if (loop.expressions.size() < 3) return all;
    Items chosen;
    Scope trial(&scope);
    for (const Value& item : all.as_items()) {
      assign(loop.expressions[0], item, trial);
      if (evaluate(loop.expressions[2], trial).truthy()) chosen.push_back(item);
    }
    return Value::list(std::move(chosen));
  }

  // Each turn has its own scope, so what it sets is gone by the next.
  Flow run_loop(const Statement& loop, const Scope& scope, std::string& output) {
    constexpr uint64_t kStepsPerTurn = 4;  // For making the scope.
    const Value items = items_to_visit(loop, scope);
    bool completed_a_turn = false;
    for (int64_t index = 0; index < std::ssize(items.as_items()); ++index) {
      budget_.spend(kStepsPerTurn);
      Scope turn(&scope);
      turn.set("loop", Value::loop({items, index}));
      assign(loop.expressions[0], items.as_items()[index], turn);
      const Flow flow = run(loop.body, turn, output);
      if (flow == Flow::kBreak) break;
      completed_a_turn |= flow == Flow::kNormal;
    }
    // Jinja also takes the else branch if every turn ended in break or continue.
    Scope otherwise(&scope);
    return completed_a_turn ? Flow::kNormal : run(loop.otherwise, otherwise, output);
  }

  Flow run_capture(const Statement& statement, Scope& scope, std::string& output) {
    Scope inner(&scope);
    std::string captured;
    const Flow flow = run(statement.body, inner, captured);
    if (flow != Flow::kNormal) return flow;
    inner.set(kCapturedName, Value::string(std::move(captured)));
    const Value filtered = evaluate(statement.expressions.back(), inner);
    if (statement.form == Form::kSetBlock) {
      assign(statement.expressions[0], filtered, scope);
    } else {
      write(filtered, output);
    }
    return Flow::kNormal;
  }

  Flow run_scope(const Statement& statement, const Scope& scope, std::string& output) {
    Scope inner(&scope);
    for (const Expression& binding : statement.expressions)
      inner.set(binding.label, evaluate(binding, scope));
    return run(statement.body, inner, output);
  }

  void define_macro(const Statement& macro, Scope& scope) {
    const auto call = [this, &macro, home = scope.watch()](const Arguments& arguments) {
      if (home.expired())
        fail(fmt::format("the macro '{}' is called after the block that defines it", macro.name));
      return call_macro(macro, **home.lock(), arguments);
    };
    scope.set(macro.name, Value::function(call));
  }

  Value call_macro(const Statement& macro, const Scope& home, const Arguments& arguments) {
    check_arguments(macro, arguments);
    Scope inner(&home);
    size_t position = 0;
    for (const Expression& parameter : macro.expressions) {
      const Value* given = arguments.find(position++, parameter.label);
      inner.set(parameter.label, given == nullptr ? evaluate(parameter, inner) : *given);
    }
    std::string output;
    run(macro.body, inner, output);
    return Value::string(std::move(output));
  }

  Budget& budget_;
};

}  // namespace

std::string render(const Block& program, const Members& variables) {
  std::deque<Members> namespaces;
  Scope scope(nullptr);
  define_globals(scope, namespaces);
  for (const auto& [name, value] : variables) scope.set(name.as_string(), value);

  Budget budget;
  std::string output;
  try {
    Interpreter(budget).run(program, scope, output);
  } catch (const InputError& error) {
    fail_at(budget.line(), error.what());
  }
  return output;
}

}  // namespace lorafleet::text::jinja
