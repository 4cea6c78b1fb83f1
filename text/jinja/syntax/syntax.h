// A parsed template.
#pragma once

#include <string>
#include <vector>

#include "text/jinja/value.h"

namespace lorafleet::text::jinja {

struct Expression {
  // Each comment lists the operands.
  enum class Form {
    kConstant,
    kVariable,    // Called `name`.
    kList,        // items...
    kTuple,       // items...
    kDict,        // key, value, key, value...
    kAttribute,   // subject; the attribute is `name`.
    kItem,        // subject, key
    kSlice,       // subject, start, stop, step
    kCall,        // function, arguments...
    kFilter,      // subject, arguments...; the filter is `name`.
    kTest,        // subject, arguments...; the test is `name`.
    kArithmetic,  // left, right; the operator is `name`.
    kComparison,  // first, others...; each of the others has its operator as `label`.
    kNot,         // operand
    kAnd,         // left, right
    kOr,          // left, right
    kChoice,      // condition, if true, if false
    kCaptured,    // Stands for the output of a set or filter block, at the head of its filters.
  };

  Form form = Form::kConstant;
  int line = 0;
  std::string name;
  std::vector<Expression> operands;
  Value constant;
  std::string label;  // Its role in its parent: an argument's name, * or **, or an operator.
  int height = 1;
};

struct Statement;
using Block = std::vector<Statement>;

struct Statement {
  // Each comment lists the expressions.
  enum class Form {
    kOutput,       // value
    kIf,           // condition; with `body` and `otherwise`.
    kFor,          // target, items, and perhaps a condition; with `body` and `otherwise`.
    kSet,          // target, value
    kSetBlock,     // target, filters; with `body`.
    kFilterBlock,  // filters; with `body`.
    kMacro,        // A default for each parameter, labelled with its name; with `name` and `body`.
    kScope,        // Values, labelled with their names; with `body`.
    kBreak,
    kContinue,
  };

  Form form = Form::kOutput;
  int line = 0;
  std::vector<Expression> expressions;
  Block body;
  Block otherwise;
  std::string name;
};

}  // namespace lorafleet::text::jinja
