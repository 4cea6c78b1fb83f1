// One choice's way through its grammar, with masks for a few tokens beyond those that it has drawn.
#pragma once

#include <chrono>
#include <span>
#include <vector>

#include "model/sampling.h"
#include "text/constraints/grammar.h"

namespace lorafleet::worker {

class Lookahead {
 public:
  enum class Outcome : uint8_t { kReady, kStopped, kDeadEnd };
  using Deadline = std::chrono::steady_clock::time_point;

  Lookahead(const text::Grammar& grammar, std::vector<model::Token> stop_tokens)
      : matcher_(grammar, std::move(stop_tokens)) {}

  // Takes drawn tokens. The first call may have none. The rest may be called only after kReady.
  Outcome take(std::span<const model::Token> tokens);
  // These two go ahead as far as the grammar and the deadline let them.
  void follow_draft(std::span<const model::Token> draft, Deadline deadline);
  void follow_forced(Deadline deadline);

  // The masks of the next token, and of those after each token of `draft`, as far as they are known.
  std::span<const std::vector<uint32_t>> masks_along(std::span<const model::Token> draft) const;
  std::vector<model::Token> forced() const;

 private:
  bool go_ahead(model::Token token);
  void go_back_to(size_t tokens);
  size_t shared_with(std::span<const model::Token> tokens) const;

  text::Matcher matcher_;
  std::vector<model::Token> ahead_;  // The matcher has accepted these too.
  // Before each of `ahead_`, and after the last.
  std::vector<std::vector<uint32_t>> masks_ = {{}};
};

inline bool allows(std::span<const uint32_t> mask, model::Token token) {
  return token / 32 < std::ssize(mask) && (mask[token / 32] >> token % 32 & 1) != 0;
}

}  // namespace lorafleet::worker
