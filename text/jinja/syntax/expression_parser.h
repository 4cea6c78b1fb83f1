// Parses expressions, with Jinja's precedence.
#pragma once

#include <string>
#include <string_view>

#include "text/jinja/syntax/syntax.h"
#include "text/jinja/syntax/token_stream.h"

namespace lorafleet::text::jinja {

class ExpressionParser {
 public:
  using Rule = Expression (ExpressionParser::*)();

  explicit ExpressionParser(TokenStream& tokens) : tokens_(tokens) {}

  Expression parse_expression();
  // An expression without an inline if, which `for` would mistake for its own.
  Expression parse_or();
  // A name, a namespace's attribute, or targets in parentheses.
  Expression parse_target();
  // One item, or a tuple if commas follow.
  Expression parse_tuple(Rule item = &ExpressionParser::parse_expression);
  // A filter's name and arguments.
  Expression parse_filter(Expression subject);
  Expression constant(Value value) const;

 private:
  using Form = Expression::Form;

  Expression parse_and();
  Expression parse_not();
  Expression parse_comparison();
  Expression parse_arithmetic(size_t level);
  Expression parse_signed();
  Expression parse_filters_and_tests(Expression subject);
  Expression parse_test(Expression subject);
  Expression parse_postfix(Expression subject);
  Expression parse_subscript(Expression subject);
  Expression parse_primary();
  Expression parse_name();
  Expression parse_number();
  Expression parse_collection(Form form, std::string_view closer);
  void parse_arguments(Expression& call);

  template <typename... Operands>
  Expression make(Form form, std::string name, Operands... operands) const;
  void attach(Expression& parent, Expression operand, std::string label = {}) const;

  TokenStream& tokens_;
};

}  // namespace lorafleet::text::jinja
