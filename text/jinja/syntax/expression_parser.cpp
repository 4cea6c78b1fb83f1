// Parses expressions by recursive descent, loosest operators first.
#include "text/jinja/syntax/expression_parser.h"

#include <fmt/core.h>

#include <charconv>

namespace lorafleet::text::jinja {
namespace {

// A long chain such as a + b + c is parsed by a loop, but evaluated and destroyed by recursion.
constexpr int kMaxHeight = 200;

constexpr std::string_view kArithmetic[][4] = {{"+", "-"}, {"~"}, {"*", "/", "//", "%"}, {"**"}};
constexpr std::string_view kComparisons[] = {"==", "!=", "<", "<=", ">", ">=", "in"};

template <size_t size>
bool at_any(const TokenStream& tokens, const std::string_view (&words)[size]) {
  return std::ranges::any_of(words, [&](std::string_view word) { return tokens.at(word); });
}

}  // namespace

template <typename... Operands>
Expression ExpressionParser::make(Form form, std::string name, Operands... operands) const {
  Expression expression{.form = form, .line = tokens_.line(), .name = std::move(name)};
  (attach(expression, std::move(operands)), ...);
  return expression;
}

void ExpressionParser::attach(Expression& parent, Expression operand, std::string label) const {
  parent.height = std::max(parent.height, operand.height + 1);
  if (parent.height > kMaxHeight) {
    fail_at(tokens_.line(), fmt::format("an expression chains more than {} operations", kMaxHeight));
  }
  operand.label = std::move(label);
  parent.operands.push_back(std::move(operand));
}

Expression ExpressionParser::constant(Value value) const {
  return {.line = tokens_.line(), .constant = std::move(value)};
}

Expression ExpressionParser::parse_tuple(Rule item) {
  Expression first = (this->*item)();
  if (!tokens_.at(",")) return first;
  Expression tuple = make(Form::kTuple, "", std::move(first));
  while (tokens_.accept(",") && !tokens_.at(")") && !tokens_.at(TokenKind::kTagEnd))
    attach(tuple, (this->*item)());
  return tuple;
}

Expression ExpressionParser::parse_target() {
  const Nesting nesting = tokens_.descend();
  if (tokens_.accept("(")) {
    Expression targets = parse_tuple(&ExpressionParser::parse_target);
    tokens_.expect(")");
    return targets;
  }
  Expression variable = make(Form::kVariable, tokens_.expect_name());
  if (!tokens_.accept(".")) return variable;
  return make(Form::kAttribute, tokens_.expect_name(), std::move(variable));
}

Expression ExpressionParser::parse_expression() {
  const Nesting nesting = tokens_.descend();
  Expression result = parse_or();
  while (tokens_.accept("if")) {
    Expression condition = parse_or();
    Expression otherwise = tokens_.accept("else") ? parse_expression() : constant(Value::undefined("else"));
    result = make(Form::kChoice, "", std::move(condition), std::move(result), std::move(otherwise));
  }
  return result;
}

Expression ExpressionParser::parse_or() {
  Expression left = parse_and();
  while (tokens_.accept("or")) left = make(Form::kOr, "", std::move(left), parse_and());
  return left;
}

Expression ExpressionParser::parse_and() {
  Expression left = parse_not();
  while (tokens_.accept("and")) left = make(Form::kAnd, "", std::move(left), parse_not());
  return left;
}

Expression ExpressionParser::parse_not() {
  if (!tokens_.accept("not")) return parse_comparison();
  const Nesting nesting = tokens_.descend();
  return make(Form::kNot, "", parse_not());
}

Expression ExpressionParser::parse_comparison() {
  const auto at_operator = [&] {
    return at_any(tokens_, kComparisons) || (tokens_.at("not") && tokens_.at("in", 1));
  };
  Expression first = parse_arithmetic(0);
  if (!at_operator()) return first;
  Expression chain = make(Form::kComparison, "", std::move(first));
  while (at_operator()) {
    std::string symbol = tokens_.take();
    if (symbol == "not") symbol += " " + tokens_.take();
    attach(chain, parse_arithmetic(0), std::move(symbol));
  }
  return chain;
}

Expression ExpressionParser::parse_arithmetic(size_t level) {
  if (level == std::size(kArithmetic)) return parse_filters_and_tests(parse_signed());
  Expression left = parse_arithmetic(level + 1);
  while (at_any(tokens_, kArithmetic[level])) {
    const std::string& symbol = tokens_.take();
    left = make(Form::kArithmetic, symbol, std::move(left), parse_arithmetic(level + 1));
  }
  return left;
}

Expression ExpressionParser::parse_signed() {
  if (!tokens_.at("-") && !tokens_.at("+")) return parse_postfix(parse_primary());
  const Nesting nesting = tokens_.descend();
  const std::string& sign = tokens_.take();
  return make(Form::kArithmetic, sign, constant(Value::integer(0)), parse_signed());
}

Expression ExpressionParser::parse_filters_and_tests(Expression subject) {
  while (tokens_.at("|") || tokens_.at("is")) {
    subject = tokens_.take() == "|" ? parse_filter(std::move(subject)) : parse_test(std::move(subject));
  }
  return subject;
}

Expression ExpressionParser::parse_filter(Expression subject) {
  Expression filter = make(Form::kFilter, tokens_.expect_name(), std::move(subject));
  if (tokens_.accept("(")) parse_arguments(filter);
  return filter;
}

Expression ExpressionParser::parse_test(Expression subject) {
  constexpr std::string_view kKeywords[] = {"else", "or", "and"};
  const bool negated = tokens_.accept("not");
  Expression test = make(Form::kTest, tokens_.expect_name(), std::move(subject));
  // One argument may follow without parentheses, as in `is divisibleby 3`.
  const bool at_value = tokens_.at(TokenKind::kName) || tokens_.at(TokenKind::kString) ||
                        tokens_.at(TokenKind::kInteger) || tokens_.at(TokenKind::kFloat) || tokens_.at("[") ||
                        tokens_.at("{");
  if (tokens_.accept("(")) {
    parse_arguments(test);
  } else if (at_value && !at_any(tokens_, kKeywords)) {
    attach(test, parse_postfix(parse_primary()));
  }
  if (negated) return make(Form::kNot, "", std::move(test));
  return test;
}

Expression ExpressionParser::parse_postfix(Expression subject) {
  while (true) {
    if (tokens_.accept(".")) {
      subject = tokens_.at(TokenKind::kInteger)
                    ? make(Form::kItem, "", std::move(subject), parse_number())
                    : make(Form::kAttribute, tokens_.expect_name(), std::move(subject));
    } else if (tokens_.accept("[")) {
      subject = parse_subscript(std::move(subject));
      tokens_.expect("]");
    } else if (tokens_.accept("(")) {
      subject = make(Form::kCall, "", std::move(subject));
      parse_arguments(subject);
    } else {
      return subject;
    }
  }
}

Expression ExpressionParser::parse_subscript(Expression subject) {
  const auto parse_bound = [&] {
    return tokens_.at(":") || tokens_.at("]") ? constant({}) : parse_expression();
  };
  Expression start = parse_bound();
  if (!tokens_.accept(":")) return make(Form::kItem, "", std::move(subject), std::move(start));
  Expression stop = parse_bound();
  Expression step = tokens_.accept(":") ? parse_bound() : constant({});
  return make(Form::kSlice, "", std::move(subject), std::move(start), std::move(stop), std::move(step));
}

void ExpressionParser::parse_arguments(Expression& call) {
  while (!tokens_.accept(")")) {
    std::string name;
    if (tokens_.at("*") || tokens_.at("**")) {
      name = tokens_.take();
    } else if (tokens_.at("=", 1)) {
      name = tokens_.expect_name();
      tokens_.take();
    }
    attach(call, parse_expression(), std::move(name));
    if (!tokens_.at(")")) tokens_.expect(",");
  }
}

Expression ExpressionParser::parse_primary() {
  if (tokens_.at(TokenKind::kName)) return parse_name();
  if (tokens_.at(TokenKind::kInteger) || tokens_.at(TokenKind::kFloat)) return parse_number();
  if (tokens_.at(TokenKind::kString)) {
    std::string text;
    while (tokens_.at(TokenKind::kString)) text += tokens_.take();
    return constant(Value::string(std::move(text)));
  }
  if (tokens_.accept("[")) return parse_collection(Form::kList, "]");
  if (tokens_.accept("{")) return parse_collection(Form::kDict, "}");
  if (!tokens_.accept("(")) tokens_.fail_expecting("an expression");
  Expression inner = tokens_.at(")") ? make(Form::kTuple, "") : parse_tuple();
  tokens_.expect(")");
  return inner;
}

Expression ExpressionParser::parse_name() {
  const std::string& name = tokens_.take();
  if (name == "true" || name == "True") return constant(Value::boolean(true));
  if (name == "false" || name == "False") return constant(Value::boolean(false));
  if (name == "none" || name == "None") return constant({});
  return make(Form::kVariable, name);
}

Expression ExpressionParser::parse_number() {
  const bool is_integer = tokens_.at(TokenKind::kInteger);
  const std::string_view text = tokens_.take();
  int64_t integer = 0;
  double real = 0;
  const std::errc error = is_integer ? std::from_chars(text.begin(), text.end(), integer).ec
                                     : std::from_chars(text.begin(), text.end(), real).ec;
  if (error != std::errc()) fail_at(tokens_.line(), fmt::format("{} does not fit in 64 bits", text));
  return constant(is_integer ? Value::integer(integer) : Value::real(real));
}

Expression ExpressionParser::parse_collection(Form form, std::string_view closer) {
  Expression collection = make(form, "");
  while (!tokens_.accept(closer)) {
    attach(collection, parse_expression());
    if (form == Form::kDict) {
      tokens_.expect(":");
      attach(collection, parse_expression());
    }
    if (!tokens_.at(closer)) tokens_.expect(",");
  }
  return collection;
}

}  // namespace lorafleet::text::jinja
