// The matcher stays ahead until a token differs, so a right guess costs no second mask.
#include "worker/constraints/lookahead.h"

#include <algorithm>

namespace lorafleet::worker {
namespace {

constexpr size_t kMostForcedTokens = 16;

}  // namespace

Lookahead::Outcome Lookahead::take(std::span<const model::Token> tokens) {
  const size_t known = shared_with(tokens);
  if (known < tokens.size()) go_back_to(known);
  ahead_.erase(ahead_.begin(), ahead_.begin() + known);
  masks_.erase(masks_.begin(), masks_.begin() + known);
  if (known > 0 && known == tokens.size()) return Outcome::kReady;
  for (const model::Token token : tokens.subspan(known)) {
    if (!matcher_.accept(token)) return Outcome::kDeadEnd;
    if (matcher_.stopped()) return Outcome::kStopped;
  }
  return matcher_.fill(masks_.front()) ? Outcome::kReady : Outcome::kDeadEnd;
}

void Lookahead::follow_draft(std::span<const model::Token> draft, Deadline deadline) {
  const size_t known = shared_with(draft);
  if (known == draft.size()) return;
  go_back_to(known);
  for (const model::Token token : draft.subspan(known)) {
    if (Deadline::clock::now() > deadline || !go_ahead(token)) return;
  }
}

void Lookahead::follow_forced(Deadline deadline) {
  while (ahead_.size() < kMostForcedTokens && Deadline::clock::now() < deadline) {
    const std::optional<model::Token> token = matcher_.forced_token(masks_.back());
    if (!token || !go_ahead(*token)) return;
  }
}

std::span<const std::vector<uint32_t>> Lookahead::masks_along(std::span<const model::Token> draft) const {
  return std::span(masks_).first(shared_with(draft) + 1);
}

std::vector<model::Token> Lookahead::forced() const {
  size_t count = 0;
  while (count < ahead_.size() && matcher_.forced_token(masks_[count]) == ahead_[count]) ++count;
  return {ahead_.begin(), ahead_.begin() + count};
}

// It never stays on a token that no other can follow.
bool Lookahead::go_ahead(model::Token token) {
  if (!allows(masks_.back(), token) || !matcher_.accept(token)) return false;
  ahead_.push_back(token);
  masks_.emplace_back();
  if (!matcher_.stopped() && matcher_.fill(masks_.back())) return true;
  go_back_to(ahead_.size() - 1);
  return false;
}

void Lookahead::go_back_to(size_t tokens) {
  if (tokens == ahead_.size()) return;
  matcher_.take_back(static_cast<int>(ahead_.size() - tokens));
  ahead_.resize(tokens);
  masks_.resize(tokens + 1);
  matcher_.fill(masks_.back());
}

size_t Lookahead::shared_with(std::span<const model::Token> tokens) const {
  return std::ranges::mismatch(ahead_, tokens).in1 - ahead_.begin();
}

}  // namespace lorafleet::worker
