// Only this file and its codec know xgrammar.
#include "text/constraints/grammar.h"

#include <fmt/format.h>
#include <xgrammar/xgrammar.h>

#include <algorithm>
#include <bit>
#include <utility>

#include "base/error.h"
#include "base/strings/utf8.h"
#include "text/constraints/grammar_codec.h"
#include "text/constraints/utf8_masks.h"
#include "text/constraints/value_rules.h"
#include "text/tokenizer.h"
#include "text/tools/call_rules.h"

// xgrammar leaves its logging to these two. It warns when it ignores a part of its input.
namespace xgrammar {

// NOLINTNEXTLINE(readability-identifier-naming)
[[noreturn]] void LogFatalImpl(const std::string& /*file*/, int /*line*/, const std::string& message) {
  constexpr std::string_view kAfterCondition = ") is false: ";
  const size_t condition = message.find(kAfterCondition);
  throw lorafleet::InputError(condition == message.npos ? message
                                                        : message.substr(condition + kAfterCondition.size()));
}

namespace {

std::string& last_warning() {
  thread_local std::string warning;
  return warning;
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming)
void LogMessageImpl(const std::string& /*file*/, int /*line*/, int /*level*/, const std::string& message) {
  last_warning() = message;
}

}  // namespace xgrammar

namespace lorafleet::text {
namespace {

constexpr size_t kMaxTokenBytes = 1024;
constexpr int64_t kRuleCacheBytes = int64_t{32} << 20;

// Given a parsed grammar, the compiler prints it and reads it again, which joins an escape such as \xdf with
// a hex digit after it. So it gets the source.
xgrammar::CompiledGrammar compile_source(xgrammar::GrammarCompiler& compiler, GrammarKind kind,
                                         const std::string& text) {
  if (kind == GrammarKind::kRegex) return compiler.CompileRegex(text);
  if (kind == GrammarKind::kGrammar)
    return is_ebnf(text) ? compiler.CompileGrammar(text) : compiler.CompileLark(text);
  if (kind == GrammarKind::kStructuralTag) return compiler.CompileStructuralTag(expand_tag(text));
  return compiler.CompileGrammar(schema_grammar(nlohmann::ordered_json::parse(text)));
}

}  // namespace

std::vector<std::string> spell_tokens(const Tokenizer& tokenizer) {
  std::vector<std::string> tokens(tokenizer.vocabulary_size());
  for (int32_t id = 0; id < std::ssize(tokens); ++id) {
    const std::string_view bytes = tokenizer.token_bytes(id);
    if (bytes.size() <= kMaxTokenBytes && (!tokenizer.is_special(id) || is_marker(tokenizer, bytes)))
      tokens[id] = bytes;
  }
  return tokens;
}

struct TokenTable::Parts {
  explicit Parts(const std::vector<std::string>& tokens)
      : info(tokens, xgrammar::VocabType::RAW, std::nullopt, std::vector<int32_t>{}), utf8(tokens) {}

  xgrammar::TokenizerInfo info;
  Utf8Masks utf8;
};

TokenTable::TokenTable(const std::vector<std::string>& tokens)
    : parts_(std::make_shared<const Parts>(tokens)) {}

const std::vector<std::string>& TokenTable::tokens() const { return parts_->info.GetDecodedVocab(); }

struct GrammarCompiler::Parts {
  xgrammar::GrammarCompiler compiler;
};

GrammarCompiler::GrammarCompiler(const TokenTable& table)
    : parts_(std::make_unique<Parts>(
          Parts{xgrammar::GrammarCompiler(table.parts_->info, /*max_threads=*/1, true, kRuleCacheBytes)})) {}

GrammarCompiler::~GrammarCompiler() = default;

std::string GrammarCompiler::compile(GrammarKind kind, const std::string& text) {
  try {
    xgrammar::last_warning().clear();
    const xgrammar::CompiledGrammar compiled = compile_source(parts_->compiler, kind, text);
    if (!xgrammar::last_warning().empty())
      throw InputError("a part of it would not be enforced: " + xgrammar::last_warning());
    return encode_grammar(compiled);
  } catch (const std::bad_alloc&) {
    throw InputError("it needs too much memory");
  } catch (const std::exception& error) {
    throw InputError(error.what());
  }
}

struct Grammar::Parts {
  xgrammar::CompiledGrammar compiled;
  TokenTable table;
};

Grammar::Grammar(const std::string& compiled, const TokenTable& table)
    : parts_(std::make_unique<const Parts>(Parts{decode_grammar(compiled, table.parts_->info), table})) {}

Grammar::~Grammar() = default;

size_t Grammar::bytes() const { return memory_of(parts_->compiled); }

struct Matcher::Parts {
  xgrammar::GrammarMatcher matcher;
  TokenTable table;
  // The first bytes of a character: at the start, and after each token.
  std::vector<std::string> unfinished = {""};
};

Matcher::Matcher(const Grammar& grammar, std::vector<int32_t> stop_tokens) {
  const TokenTable& table = grammar.parts_->table;
  std::erase_if(stop_tokens, [&](int32_t token) { return token < 0 || token >= std::ssize(table.tokens()); });
  const auto stops = stop_tokens.empty() ? std::nullopt : std::optional(std::move(stop_tokens));
  parts_ = std::make_unique<Parts>(Parts{xgrammar::GrammarMatcher(grammar.parts_->compiled, stops), table});
}

Matcher::~Matcher() = default;

bool Matcher::accept(int32_t token) {
  if (!parts_->matcher.AcceptToken(token)) return false;
  std::string unfinished = parts_->unfinished.back();
  const std::string& bytes = parts_->table.tokens()[token];
  if (!bytes.empty() && (bytes[0] & 0xC0) != 0x80) unfinished.clear();
  unfinished += bytes;
  unfinished.erase(0, valid_utf8_prefix(unfinished));
  parts_->unfinished.push_back(std::move(unfinished));
  return true;
}

void Matcher::take_back(int tokens) {
  parts_->matcher.Rollback(tokens);
  parts_->unfinished.resize(parts_->unfinished.size() - tokens);
}

bool Matcher::stopped() const { return parts_->matcher.IsTerminated(); }

bool Matcher::fill(std::vector<uint32_t>& mask) {
  const Utf8Masks& utf8 = parts_->table.parts_->utf8;
  const std::vector<uint32_t>* well_formed = &utf8.after(parts_->unfinished.back());
  mask.resize(well_formed->size());
  int64_t words = std::ssize(mask);
  DLTensor tensor{.data = mask.data(),
                  .device = {kDLCPU, 0},
                  .ndim = 1,
                  .dtype = xgrammar::GetBitmaskDLType(),
                  .shape = &words};
  parts_->matcher.FillNextTokenBitmask(&tensor);
  const auto allows_any = [&] {
    return !std::ranges::equal(mask, *well_formed, [](uint32_t a, uint32_t b) { return (a & b) == 0; });
  };
  // A budget may end free text in the middle of a character.
  if (!allows_any()) well_formed = &utf8.after("");
  std::ranges::transform(mask, *well_formed, mask.begin(), std::bit_and());
  return allows_any();
}

std::optional<int32_t> Matcher::forced_token(std::span<const uint32_t> mask) const {
  const std::vector<std::string>& tokens = parts_->table.tokens();
  std::optional<int32_t> longest;
  for (int word = 0; word < std::ssize(mask); ++word) {
    for (uint32_t bits = mask[word]; bits != 0; bits &= bits - 1) {
      const int32_t token = 32 * word + std::countr_zero(bits);
      if (tokens[token].empty()) return std::nullopt;  // The text may stop here.
      if (!longest || tokens[token].starts_with(tokens[*longest])) {
        longest = token;
      } else if (!tokens[*longest].starts_with(tokens[token])) {
        return std::nullopt;
      }
    }
  }
  return longest;
}

}  // namespace lorafleet::text
