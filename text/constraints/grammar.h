// Grammars over a model's tokens, and the matchers that follow them. xgrammar does the work.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace lorafleet::text {

class Tokenizer;

enum class GrammarKind : uint8_t { kJsonSchema, kRegex, kGrammar, kStructuralTag };

// A grammar is in EBNF, or else in Lark's syntax.
inline bool is_ebnf(std::string_view grammar) { return grammar.find("::=") != grammar.npos; }

// As a member of a screened schema, this asks for one space after each comma and colon, and no other.
inline constexpr std::string_view kFixedSpacing = "x-fixed-spacing";
// Otherwise a run of white space in JSON ends here, so that no model loops in it.
inline constexpr int kMaxWhiteSpace = 32;

// The bytes of each token, by id. A special token has none, so no grammar allows it, unless it is a marker of
// calls or thinking.
std::vector<std::string> spell_tokens(const Tokenizer& tokenizer);

// Immutable, and copies share their tables.
class TokenTable {
 public:
  explicit TokenTable(const std::vector<std::string>& tokens);

  const std::vector<std::string>& tokens() const;

 private:
  friend class GrammarCompiler;
  friend class Grammar;
  friend class Matcher;
  struct Parts;
  std::shared_ptr<const Parts> parts_;
};

// Nothing bounds the time, memory or stack that a hostile text takes: use it in a process of its own.
class GrammarCompiler {
 public:
  explicit GrammarCompiler(const TokenTable& table);
  ~GrammarCompiler();

  // Returns what a Grammar is made from. Throws InputError, also where xgrammar would ignore a part of
  // `text`.
  std::string compile(GrammarKind kind, const std::string& text);

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

// Immutable: matchers on any threads may share it.
class Grammar {
 public:
  // `compiled` was made for the same tokens. Throws InputError.
  Grammar(const std::string& compiled, const TokenTable& table);
  ~Grammar();

  size_t bytes() const;

 private:
  friend class Matcher;
  struct Parts;
  std::unique_ptr<const Parts> parts_;
};

// One text's way through a grammar. One thread at a time.
class Matcher {
 public:
  // A stop token is allowed exactly where the text is complete.
  Matcher(const Grammar& grammar, std::vector<int32_t> stop_tokens);
  ~Matcher();

  bool accept(int32_t token);  // False if it is not allowed.
  void take_back(int tokens);  // Call `fill` before the next `accept`: it enforces budgets.
  bool stopped() const;        // It has accepted a stop token, and takes no other.
  // Sets bit t % 32 of word t / 32 for each token t that may come next. False if there is none.
  bool fill(std::vector<uint32_t>& mask);
  // The longest token of `mask`, if all its others spell only a beginning of that one.
  std::optional<int32_t> forced_token(std::span<const uint32_t> mask) const;

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace lorafleet::text
