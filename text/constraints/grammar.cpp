// The only file that knows xgrammar.
#include "text/constraints/grammar.h"

#include <fmt/format.h>
#include <xgrammar/xgrammar.h>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/utf8.h"
#include "text/constraints/utf8_masks.h"
#include "text/tokenizer.h"
#include "text/tools/markers.h"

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
constexpr int64_t kRuleCacheBytes = int64_t{128} << 20;

template <class Value, class Errors>
Value value_of(std::variant<Value, Errors> result) {
  if (auto* value = std::get_if<Value>(&result)) return std::move(*value);
  throw InputError(
      std::visit([](const auto& error) -> std::string { return error.what(); }, std::get<1>(result)));
}

// xgrammar lets a string of bounded length hold raw control characters, which JSON forbids.
xgrammar::Grammar without_raw_controls(const xgrammar::Grammar& grammar) {
  constexpr std::string_view kLoose = R"([^\"\\\r\n])";
  const std::string rules = grammar.ToString();
  if (rules.find(kLoose) == rules.npos) return grammar;
  return xgrammar::Grammar::FromEBNF(replace_all(rules, kLoose, R"([^\"\\\0-\x1f])"));
}

xgrammar::Grammar parse(GrammarKind kind, const std::string& text) {
  using xgrammar::Grammar;
  if (kind == GrammarKind::kRegex) return Grammar::FromRegex(text);
  if (kind == GrammarKind::kGrammar) return is_ebnf(text) ? Grammar::FromEBNF(text) : Grammar::FromLark(text);
  if (kind == GrammarKind::kStructuralTag)
    return without_raw_controls(value_of(Grammar::FromStructuralTag(text)));
  const bool any_white_space = !text.starts_with(fmt::format(R"({{"{}")", kFixedSpacing));
  return without_raw_controls(Grammar::FromJSONSchema(text, any_white_space, std::nullopt, std::nullopt,
                                                      /*strict_mode=*/true, kMaxWhiteSpace));
}

}  // namespace

std::vector<std::string> spell_tokens(const Tokenizer& tokenizer) {
  std::vector<std::string> tokens(tokenizer.vocabulary_size());
  for (int32_t id = 0; id < std::ssize(tokens); ++id) {
    const std::string_view bytes = tokenizer.token_bytes(id);
    if (bytes.size() <= kMaxTokenBytes && (!tokenizer.is_special(id) || is_tool_marker(bytes)))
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
  const auto refuse_warning = [] {
    if (const std::string warning = std::exchange(xgrammar::last_warning(), {}); !warning.empty())
      throw InputError("a part of it would not be enforced: " + warning);
  };
  try {
    xgrammar::last_warning().clear();
    const xgrammar::Grammar grammar = parse(kind, text);
    refuse_warning();
    const xgrammar::CompiledGrammar compiled = parts_->compiler.CompileGrammar(grammar);
    refuse_warning();
    return compiled.SerializeJSON();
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
    : parts_(std::make_unique<const Parts>(Parts{
          value_of(xgrammar::CompiledGrammar::DeserializeJSON(compiled, table.parts_->info)), table})) {}

Grammar::~Grammar() = default;

size_t Grammar::bytes() const { return parts_->compiled.MemorySizeBytes(); }

struct Matcher::Parts {
  xgrammar::GrammarMatcher matcher;
  TokenTable table;
  std::string unfinished;  // The first bytes of a character.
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
  std::string& unfinished = parts_->unfinished;
  unfinished += parts_->table.tokens()[token];
  unfinished.erase(0, valid_utf8_prefix(unfinished));
  return true;
}

bool Matcher::stopped() const { return parts_->matcher.IsTerminated(); }

bool Matcher::fill(std::vector<uint32_t>& mask) {
  const std::vector<uint32_t>& well_formed = parts_->table.parts_->utf8.after(parts_->unfinished);
  mask.resize(well_formed.size());
  int64_t words = std::ssize(mask);
  DLTensor tensor{.data = mask.data(),
                  .device = {kDLCPU, 0},
                  .ndim = 1,
                  .dtype = xgrammar::GetBitmaskDLType(),
                  .shape = &words};
  parts_->matcher.FillNextTokenBitmask(&tensor);
  std::ranges::transform(mask, well_formed, mask.begin(), std::bit_and());
  return std::ranges::any_of(mask, [](uint32_t word) { return word != 0; });
}

}  // namespace lorafleet::text
