// Computes the value of an expression, and charges the budget for what that takes.
#include "text/jinja/evaluator.h"

#include <fmt/core.h>

#include <algorithm>
#include <iterator>

#include "text/jinja/access.h"
#include "text/jinja/builtins/filters.h"
#include "text/jinja/operators.h"

namespace lorafleet::text::jinja {

using Form = Expression::Form;

Value Evaluator::evaluate(const Expression& expression) const {
  const Nesting nesting = budget_.enter(expression.line);
  const auto& operands = expression.operands;
  switch (expression.form) {
    case Form::kConstant:
      return expression.constant;
    case Form::kVariable:
      return scope_.get(expression.name);
    case Form::kList:
    case Form::kTuple:
    case Form::kDict:
      return evaluate_collection(expression);
    case Form::kAttribute:
    case Form::kItem:
    case Form::kSlice:
      return evaluate_access(expression);
    case Form::kCall:
      return evaluate_call(expression);
    case Form::kFilter:
    case Form::kTest:
      return evaluate_builtin(expression);
    case Form::kArithmetic:
      return evaluate_arithmetic(expression);
    case Form::kComparison:
      return evaluate_comparison(expression);
    case Form::kNot:
      return Value::boolean(!evaluate(operands[0]).truthy());
    case Form::kAnd:
    case Form::kOr: {
      const Value left = evaluate(operands[0]);
      return left.truthy() == (expression.form == Form::kOr) ? left : evaluate(operands[1]);
    }
    case Form::kChoice:
      return evaluate(operands[evaluate(operands[0]).truthy() ? 1 : 2]);
    case Form::kCaptured:
      break;
  }
  return scope_.get(kCapturedName);
}

Value Evaluator::evaluate_collection(const Expression& expression) const {
  Items items;
  for (const Expression& operand : expression.operands) items.push_back(evaluate(operand));
  if (expression.form != Form::kDict) {
    return Value::list(std::move(items), expression.form == Form::kList ? Kind::kList : Kind::kTuple);
  }
  Members members;
  for (size_t i = 0; i < items.size(); i += 2) {
    budget_.spend(members.size());
    set_member(members, items[i], items[i + 1]);
  }
  return Value::dict(std::move(members));
}

Value Evaluator::evaluate_access(const Expression& expression) const {
  const auto& operands = expression.operands;
  const Value subject = evaluate(operands[0]);
  if (!subject.has_items()) budget_.spend_on_surface(subject);
  if (expression.form == Form::kAttribute) return get_attribute(subject, expression.name);
  const Value first = evaluate(operands[1]);
  if (expression.form == Form::kItem) return get_item(subject, first);
  const Value stop = evaluate(operands[2]);
  return paid_for(get_slice(subject, first, stop, evaluate(operands[3])));
}

Value Evaluator::evaluate_call(const Expression& expression) const {
  const Expression& callee = expression.operands[0];
  const Value function = evaluate(callee);
  if (function.is(Kind::kUndefined) && !callee.name.empty()) {
    fail(fmt::format("the {} '{}' is undefined or not supported",
                     callee.form == Form::kAttribute ? "method" : "function", callee.name));
  }
  // A dict's methods do not go into its members, and one request may call them on its largest dict often.
  if (callee.name != "get" && callee.name != "items") budget_.spend_on_whole(function);
  return paid_for(function.as_function()(evaluate_arguments(expression)));
}

Value Evaluator::evaluate_builtin(const Expression& expression) const {
  // Templates apply these to the whole conversation once a message, and on a list they take no time.
  constexpr std::string_view kQuickFilters[] = {"length", "count", "first", "last"};
  const Value subject = evaluate(expression.operands[0]);
  const Arguments arguments = evaluate_arguments(expression);
  for (const Value& argument : arguments.positional) budget_.spend_on_whole(argument);
  if (expression.form == Form::kTest) return test_named(expression.name).call(subject, arguments);

  const Builtin& filter = filter_named(expression.name);
  if (!subject.has_items() || std::ranges::count(kQuickFilters, filter.name) == 0) {
    budget_.spend_on_surface(subject);
    budget_.spend_on_whole(subject);
  }
  return paid_for(filter.call(subject, arguments));
}

Value Evaluator::evaluate_arithmetic(const Expression& expression) const {
  const Value left = evaluate(expression.operands[0]);
  return paid_for(calculate(expression.name, left, evaluate(expression.operands[1])));
}

Value Evaluator::evaluate_comparison(const Expression& expression) const {
  Value left = evaluate(expression.operands[0]);
  for (const Expression& operand : std::span(expression.operands).subspan(1)) {
    Value right = evaluate(operand);
    if (operand.label.ends_with("in")) budget_.spend_on_surface(right);
    budget_.spend_on_whole(left.bytes() < right.bytes() ? left : right);
    if (!compare(operand.label, left, right)) return Value::boolean(false);
    left = std::move(right);
  }
  return Value::boolean(true);
}

Arguments Evaluator::evaluate_arguments(const Expression& call) const {
  Arguments arguments;
  for (const Expression& operand : std::span(call.operands).subspan(1)) {
    const Value value = evaluate(operand);
    if (operand.label.empty()) {
      arguments.positional.push_back(value);
    } else if (operand.label == "*") {
      const Value items = paid_for(iterate(value));
      std::ranges::copy(items.as_items(), std::back_inserter(arguments.positional));
    } else if (operand.label == "**") {
      budget_.spend_on_surface(value);
      std::ranges::copy(value.as_dict(), std::back_inserter(arguments.named));
    } else {
      arguments.named.emplace_back(Value::string(operand.label), value);
    }
  }
  return arguments;
}

Value Evaluator::paid_for(Value result) const {
  budget_.spend_on_surface(result);
  return result;
}

}  // namespace lorafleet::text::jinja
