// Counts steps with PCRE2's callouts: its own limit starts afresh at each match.
#include "model/quantization/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <fmt/format.h>
#include <pcre2.h>

#include <array>

#include "base/json.h"

namespace lorafleet::model {
namespace {

constexpr uint32_t kMaxHeapKib = 8 << 10;
constexpr int kStepsPerMatch = 2;
// Enough for a rank and an alpha for each module of a 126-layer model.
constexpr int64_t kMaxSteps = 60'000'000;

template <class Object>
using Owner = std::unique_ptr<Object, void (*)(Object*)>;

PCRE2_SPTR units_of(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

std::string message_of(int error) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(error, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

int spend_a_step(pcre2_callout_block* /*block*/, void* steps) {
  return --*static_cast<int64_t*>(steps) < 0 ? PCRE2_ERROR_MATCHLIMIT : 0;
}

// Python reads the first three otherwise than PCRE2, and PEFT's own groups shift the numbers of back
// references.
std::string_view doubtful_syntax_in(std::string_view text) {
  for (const std::string_view syntax : {"{,", "[:", "(*", "\\1", "\\2", "\\3"}) {
    if (text.find(syntax) != std::string_view::npos) return syntax;
  }
  return {};
}

}  // namespace

struct PatternBudget {
  int64_t steps = kMaxSteps;
  Owner<pcre2_match_data> match{pcre2_match_data_create(1, nullptr), pcre2_match_data_free};
  Owner<pcre2_match_context> context{pcre2_match_context_create(nullptr), pcre2_match_context_free};
};

std::shared_ptr<PatternBudget> make_pattern_budget() {
  auto budget = std::make_shared<PatternBudget>();
  invariant(budget->match && budget->context, "PCRE2 has memory for a match");
  pcre2_set_heap_limit(budget->context.get(), kMaxHeapKib);
  pcre2_set_callout(budget->context.get(), spend_a_step, &budget->steps);
  return budget;
}

struct Pattern::State {
  std::string name;  // For messages.
  std::shared_ptr<PatternBudget> budget;
  Owner<pcre2_code> code{nullptr, pcre2_code_free};

  [[noreturn]] void refuse_as_costly() const {
    throw InputError(fmt::format("matching takes too much work at {}", name));
  }

  void spend(int64_t steps) const {
    budget->steps -= steps;
    if (budget->steps < 0) refuse_as_costly();
  }
};

Pattern::Pattern(std::string_view key, std::string_view text, std::shared_ptr<PatternBudget> budget)
    : state_(std::make_unique<State>()) {
  State& state = *state_;
  state.name = fmt::format("the pattern {} in {}", in_quotes(text), key);
  state.budget = std::move(budget);
  if (const std::string_view syntax = doubtful_syntax_in(text); !syntax.empty()) {
    throw InputError(
        fmt::format("{} uses the syntax {}, which is not supported", state.name, in_quotes(syntax)));
  }
  int error = 0;
  PCRE2_SIZE offset = 0;
  constexpr uint32_t kOptions = PCRE2_ANCHORED | PCRE2_ENDANCHORED | PCRE2_AUTO_CALLOUT;
  state.code.reset(pcre2_compile(units_of(text), text.size(), kOptions, &error, &offset, nullptr));
  if (!state.code) {
    throw InputError(fmt::format("{} is not a valid regular expression: {}", state.name, message_of(error)));
  }
  size_t code_bytes = 0;
  pcre2_pattern_info(state.code.get(), PCRE2_INFO_SIZE, &code_bytes);
  state.spend(static_cast<int64_t>(code_bytes));
}

Pattern::Pattern(Pattern&& other) noexcept = default;
Pattern& Pattern::operator=(Pattern&& other) noexcept = default;
Pattern::~Pattern() = default;

bool Pattern::matches_tail(std::string_view path) const {
  for (size_t start = 0; start < path.size(); ++start) {
    if ((start == 0 || path[start - 1] == '.') && matches_from(path, start)) return true;
  }
  return false;
}

bool Pattern::matches_from(std::string_view path, size_t start) const {
  const State& state = *state_;
  state.spend(kStepsPerMatch);
  const int result = pcre2_match(state.code.get(), units_of(path), path.size(), start, 0,
                                 state.budget->match.get(), state.budget->context.get());
  if (result < 0 && result != PCRE2_ERROR_NOMATCH) state.refuse_as_costly();
  return result >= 0;
}

}  // namespace lorafleet::model
