// Computes the value of an expression.
#pragma once

#include <string_view>

#include "text/jinja/budget.h"
#include "text/jinja/builtins/arguments.h"
#include "text/jinja/scope.h"
#include "text/jinja/syntax/syntax.h"

namespace lorafleet::text::jinja {

// The variable that a kCaptured expression reads. No template can spell it.
inline constexpr std::string_view kCapturedName = "<captured>";

class Evaluator {
 public:
  Evaluator(const Scope& scope, Budget& budget) : scope_(scope), budget_(budget) {}

  Value evaluate(const Expression& expression) const;

 private:
  Value evaluate_collection(const Expression& expression) const;
  Value evaluate_access(const Expression& expression) const;
  Value evaluate_call(const Expression& expression) const;
  Value evaluate_builtin(const Expression& expression) const;
  Value evaluate_arithmetic(const Expression& expression) const;
  Value evaluate_comparison(const Expression& expression) const;
  Arguments evaluate_arguments(const Expression& call) const;
  Value paid_for(Value result) const;

  const Scope& scope_;
  Budget& budget_;
};

}  // namespace lorafleet::text::jinja
