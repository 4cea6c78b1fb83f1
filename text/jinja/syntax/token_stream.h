// The parsers' place in a template's tokens.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "text/jinja/nesting.h"
#include "text/jinja/syntax/lexer.h"

namespace lorafleet::text::jinja {

class TokenStream {
 public:
  explicit TokenStream(std::string_view source) : tokens_(tokenize(source)) {}

  const Token& peek(size_t ahead = 0) const {
    return tokens_[std::min(position_ + ahead, tokens_.size() - 1)];
  }
  int line() const { return peek().line; }
  bool at(TokenKind kind) const { return peek().kind == kind; }

  // Whether the token is this keyword or symbol.
  bool at(std::string_view word, size_t ahead = 0) const {
    const Token& token = peek(ahead);
    return (token.kind == TokenKind::kName || token.kind == TokenKind::kSymbol) && token.text == word;
  }

  const std::string& take() {
    const Token& token = peek();
    ++position_;
    return token.text;
  }

  bool accept(std::string_view word) {
    if (!at(word)) return false;
    take();
    return true;
  }

  void expect(std::string_view word) {
    if (!accept(word)) fail_expecting("'" + std::string(word) + "'");
  }

  const std::string& expect(TokenKind kind, std::string_view description) {
    if (!at(kind)) fail_expecting(description);
    return take();
  }

  const std::string& expect_name() { return expect(TokenKind::kName, "a name"); }
  void expect_tag_end() { expect(TokenKind::kTagEnd, "the end of the tag"); }

  [[noreturn]] void fail_expecting(std::string_view expected) const {
    const std::string found = at(TokenKind::kEnd) ? peek().text : "'" + peek().text + "'";
    fail_at(line(), "expected " + std::string(expected) + ", found " + found);
  }

  // Bounds the recursion of both parsers together.
  [[nodiscard]] Nesting descend() {
    if (depth_ >= kMaxDepth)
      fail_at(line(), "the template is nested deeper than " + std::to_string(kMaxDepth));
    return Nesting(depth_);
  }

 private:
  static constexpr int kMaxDepth = 100;

  std::vector<Token> tokens_;
  size_t position_ = 0;
  int depth_ = 0;
};

}  // namespace lorafleet::text::jinja
