// A mask needs the token of the step before, so only the sampling of a step with constrained rows waits for
// that step. Its forward pass is on the device by then, and other steps are not touched.
#include "worker/constraints/constraints.h"

#include "base/error.h"

namespace lorafleet::worker {
namespace {

struct Draw {
  std::shared_ptr<SlotMatcher> slot;
  int position = 0;
  size_t logit_row = 0;
  size_t run = 0;
};

// Hands a step's tokens to their matchers. If the step is given up, the next must not wait for them.
class AwaitedTokens {
 public:
  AwaitedTokens(MaskThreads& threads, std::vector<Draw> draws)
      : threads_(threads), draws_(std::move(draws)) {}
  AwaitedTokens(const AwaitedTokens&) = delete;
  AwaitedTokens& operator=(const AwaitedTokens&) = delete;
  ~AwaitedTokens() {
    for (const Draw& draw : draws_) threads_.abandon(*draw.slot);
  }

  void take(messages::StepResult& result) {
    for (const Draw& draw : draws_) {
      model::Token& token = result.runs.at(draw.run).tokens.back().token;
      token = threads_.advance(draw.slot, token);
    }
    draws_.clear();
  }

 private:
  MaskThreads& threads_;
  std::vector<Draw> draws_;
};

}  // namespace

void Constraints::prepare(const messages::PrepareConstraint& order,
                          std::function<void(messages::ConstraintPrepared)> reply) {
  const std::stop_source dropped;
  {
    const std::scoped_lock lock(mutex_);
    prepared_[order.id] = {.dropped = dropped, .stop_tokens = order.stop_tokens};
  }
  grammars_.get(order.constraint, dropped.get_token(),
                [this, id = order.id, dropped, reply = std::move(reply)](const Compiled& compiled) {
                  const std::scoped_lock lock(mutex_);
                  if (dropped.stop_requested()) return;
                  prepared_.at(id).grammar = compiled.grammar;
                  if (!compiled.grammar) prepared_.erase(id);
                  reply({id, compiled.error});
                });
}

void Constraints::drop(messages::ConstraintId id) {
  const std::scoped_lock lock(mutex_);
  if (const auto entry = prepared_.extract(id)) entry.mapped().dropped.request_stop();
}

void Constraints::clear() {
  slots_.clear();
  const std::scoped_lock lock(mutex_);
  for (auto& [id, prepared] : prepared_) prepared.dropped.request_stop();
  prepared_.clear();
}

void Constraints::open(const messages::SlotOpening& opening) {
  slots_.erase(opening.slot);
  if (opening.constraint == messages::ConstraintId{}) return;
  const std::scoped_lock lock(mutex_);
  const auto prepared = prepared_.find(opening.constraint);
  invariant(prepared != prepared_.end() && prepared->second.grammar, "a slot's constraint is prepared");
  slots_[opening.slot] = threads_.open(prepared->second.grammar, prepared->second.stop_tokens,
                                       {opening.tokens.begin() + opening.prompt_length, opening.tokens.end()},
                                       static_cast<int>(opening.tokens.size()));
}

Constraints::OnResult Constraints::attach(const messages::Step& step, kernels::Batch& batch,
                                          OnResult on_result) {
  for (const messages::SlotOpening& opening : step.openings) open(opening);
  if (slots_.empty()) return on_result;
  std::vector<Draw> draws;
  size_t logit_rows = 0;
  for (size_t i = 0; i < step.runs.size(); ++i) {
    const messages::Run& run = step.runs[i];
    logit_rows += run.scored_rows + run.drawn_rows;
    const auto slot = slots_.find(run.slot);
    if (run.drawn_rows > 0 && slot != slots_.end())
      draws.push_back({slot->second, run.position + run.rows, logit_rows - 1, i});
  }
  if (draws.empty()) return on_result;

  batch.masks = [&threads = threads_, draws, logit_rows] {
    std::vector<kernels::TokenMask> masks(logit_rows);
    for (const Draw& draw : draws) masks[draw.logit_row] = threads.await_mask(*draw.slot, draw.position);
    return masks;
  };
  return [awaited = std::make_shared<AwaitedTokens>(threads_, std::move(draws)),
          on_result = std::move(on_result)](messages::StepResult result) {
    awaited->take(result);
    on_result(std::move(result));
  };
}

}  // namespace lorafleet::worker
