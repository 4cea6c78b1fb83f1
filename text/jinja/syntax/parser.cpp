// Parses a template's statements.
#include "text/jinja/syntax/parser.h"

#include <fmt/core.h>

#include <initializer_list>
#include <utility>

#include "base/error.h"
#include "text/jinja/builtins/filters.h"
#include "text/jinja/syntax/expression_parser.h"

namespace lorafleet::text::jinja {
namespace {

using Form = Statement::Form;

class Parser {
 public:
  explicit Parser(std::string_view source) : tokens_(source), expressions_(tokens_) {}

  // Stops at the name of one of the tags in `enders`, or without any at the end of the template.
  Block parse_block(std::initializer_list<std::string_view> enders) {
    const Nesting nesting = tokens_.descend();
    Block block;
    while (!tokens_.at(TokenKind::kEnd)) {
      Statement statement{.line = tokens_.line()};
      const TokenKind kind = tokens_.peek().kind;
      const std::string& text = tokens_.take();
      if (kind == TokenKind::kText) {
        statement.expressions.push_back(expressions_.constant(Value::string(text)));
      } else {
        if (kind == TokenKind::kOutputBegin) {
          statement.expressions.push_back(expressions_.parse_tuple());
        } else if (std::ranges::any_of(enders, [&](std::string_view ender) { return tokens_.at(ender); })) {
          return block;
        } else {
          parse_tag(statement);
        }
        tokens_.expect_tag_end();
      }
      block.push_back(std::move(statement));
    }
    if (enders.size() > 0) tokens_.fail_expecting(fmt::format("'{}'", *std::rbegin(enders)));
    return block;
  }

 private:
  void parse_tag(Statement& statement) {
    const std::string& tag = tokens_.expect_name();
    if (tag == "if") return parse_if(statement);
    if (tag == "for") return parse_for(statement);
    if (tag == "set") return parse_set(statement);
    if (tag == "macro") return parse_macro(statement);
    if (tag == "filter") return parse_filter_block(statement);
    if (tag == "with" || tag == "generation") return parse_scope(statement, tag);
    if (tag == "break" || tag == "continue") {
      if (open_loops_ == 0) fail_at(statement.line, fmt::format("'{}' is outside a loop", tag));
      statement.form = tag == "break" ? Form::kBreak : Form::kContinue;
      return;
    }
    const bool is_stray = tag.starts_with("end") || tag == "else" || tag == "elif";
    fail_at(statement.line,
            fmt::format("the tag '{}' is {}", tag, is_stray ? "out of place" : "not supported"));
  }

  Block parse_body(std::initializer_list<std::string_view> enders) {
    tokens_.accept(":");
    tokens_.expect_tag_end();
    return parse_block(enders);
  }

  Block parse_last_body(std::string_view ender) {
    Block body = parse_body({ender});
    tokens_.expect(ender);
    return body;
  }

  void parse_if(Statement& statement) {
    statement.form = Form::kIf;
    statement.expressions.push_back(expressions_.parse_tuple());
    statement.body = parse_body({"elif", "else", "endif"});
    const std::string& ender = tokens_.take();
    if (ender == "else") statement.otherwise = parse_last_body("endif");
    if (ender == "elif") {
      const Nesting nesting = tokens_.descend();
      statement.otherwise.push_back({.line = tokens_.line()});
      parse_if(statement.otherwise.back());
    }
  }

  void parse_for(Statement& statement) {
    statement.form = Form::kFor;
    statement.expressions.push_back(expressions_.parse_tuple(&ExpressionParser::parse_target));
    tokens_.expect("in");
    statement.expressions.push_back(expressions_.parse_tuple(&ExpressionParser::parse_or));
    if (tokens_.accept("if")) statement.expressions.push_back(expressions_.parse_expression());
    if (tokens_.at("recursive")) fail_at(statement.line, "a recursive loop is not supported");
    ++open_loops_;
    statement.body = parse_body({"else", "endfor"});
    --open_loops_;
    if (tokens_.take() == "else") statement.otherwise = parse_last_body("endfor");
  }

  void parse_set(Statement& statement) {
    statement.expressions.push_back(expressions_.parse_tuple(&ExpressionParser::parse_target));
    if (tokens_.accept("=")) {
      statement.form = Form::kSet;
      statement.expressions.push_back(expressions_.parse_tuple());
      return;
    }
    statement.form = Form::kSetBlock;
    statement.expressions.push_back(
        parse_more_filters({.form = Expression::Form::kCaptured, .line = statement.line}));
    statement.body = parse_last_body("endset");
  }

  void parse_filter_block(Statement& statement) {
    statement.form = Form::kFilterBlock;
    Expression first =
        expressions_.parse_filter({.form = Expression::Form::kCaptured, .line = statement.line});
    statement.expressions.push_back(parse_more_filters(std::move(first)));
    statement.body = parse_last_body("endfilter");
  }

  Expression parse_more_filters(Expression subject) {
    while (tokens_.accept("|")) subject = expressions_.parse_filter(std::move(subject));
    return subject;
  }

  void parse_macro(Statement& statement) {
    statement.form = Form::kMacro;
    statement.name = tokens_.expect_name();
    tokens_.expect("(");
    while (!tokens_.accept(")")) {
      statement.expressions.push_back(parse_binding());
      if (!tokens_.at(")")) tokens_.expect(",");
    }
    const int loops_outside = std::exchange(open_loops_, 0);
    statement.body = parse_last_body("endmacro");
    open_loops_ = loops_outside;
  }

  // `generation` only marks text for training, and so is a `with` that binds nothing.
  void parse_scope(Statement& statement, const std::string& tag) {
    statement.form = Form::kScope;
    while (tag == "with" && tokens_.at(TokenKind::kName)) {
      statement.expressions.push_back(parse_binding());
      tokens_.accept(",");
    }
    statement.body = parse_last_body("end" + tag);
  }

  // name, or name=value.
  Expression parse_binding() {
    const std::string& name = tokens_.expect_name();
    Expression value =
        tokens_.accept("=") ? expressions_.parse_expression() : expressions_.constant(Value::undefined(name));
    value.label = name;
    return value;
  }

  TokenStream tokens_;
  ExpressionParser expressions_;
  int open_loops_ = 0;
};

// Like Jinja, this lets an unknown filter or test stand under a condition, where it fails only if it is
// reached.
void check_names(const Expression& expression) {
  if (expression.form == Expression::Form::kChoice) return;
  try {
    if (expression.form == Expression::Form::kFilter) filter_named(expression.name);
    if (expression.form == Expression::Form::kTest) test_named(expression.name);
  } catch (const InputError& error) {
    fail_at(expression.line, error.what());
  }
  for (const Expression& operand : expression.operands) check_names(operand);
}

void check_names(const Block& block) {
  for (const Statement& statement : block) {
    if (statement.form == Form::kIf) continue;
    for (const Expression& expression : statement.expressions) check_names(expression);
    check_names(statement.body);
    check_names(statement.otherwise);
  }
}

}  // namespace

Block parse(std::string_view source) {
  Block block = Parser(source).parse_block({});
  check_names(block);
  return block;
}

}  // namespace lorafleet::text::jinja
