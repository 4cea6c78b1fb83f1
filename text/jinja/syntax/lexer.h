// Cuts a template into text and the tokens inside tags, with trim_blocks and lstrip_blocks on.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace lorafleet::text::jinja {

enum class TokenKind {
  kText,
  kOutputBegin,  // {{
  kBlockBegin,   // {%
  kTagEnd,       // }} or %}
  kName,
  kSymbol,
  kString,  // With its escapes resolved.
  kInteger,
  kFloat,
  kEnd,
};

struct Token {
  TokenKind kind;
  std::string text;
  int line;
};

// Throws InputError: "line N: message".
[[noreturn]] void fail_at(int line, std::string_view message);

// The last token is kEnd.
std::vector<Token> tokenize(std::string_view source);

}  // namespace lorafleet::text::jinja
