// A mask needs the token of the step before, so only the sampling of a step with constrained rows waits for
// that step. Its forward pass is on the device by then, and other steps are not touched.
#include "worker/constraints/constraints.h"

#include <algorithm>
#include <iterator>

#include "base/error.h"

namespace lorafleet::worker {
namespace {

// A step's constrained draws. If the step is given up, the next must not wait for their tokens.
class StepDraws {
 public:
  explicit StepDraws(MaskThreads& threads) : threads_(threads) {}
  StepDraws(const StepDraws&) = delete;
  StepDraws& operator=(const StepDraws&) = delete;
  ~StepDraws() {
    for (size_t i = taken_; i < draws_.size(); ++i) threads_.abandon(*draws_[i].stay);
  }

  bool empty() const { return draws_.empty(); }

  void add(MaskThreads::Draw draw, size_t logit_row, size_t run) {
    draws_.push_back(std::move(draw));
    logit_rows_.push_back(logit_row);
    runs_.push_back(run);
  }

  std::vector<kernels::TokenMask> masks(size_t logit_rows) const {
    std::vector<kernels::TokenMask> by_row(logit_rows);
    const auto found = threads_.await_masks(draws_);
    for (size_t i = 0; i < found.size(); ++i) std::ranges::copy(found[i], by_row.begin() + logit_rows_[i]);
    return by_row;
  }

  void take(messages::StepResult& result) {
    for (; taken_ < draws_.size(); ++taken_) {
      std::vector<model::ScoredToken>& tokens = result.runs.at(runs_[taken_]).tokens;
      const auto first_drawn = draws_[taken_].draft.empty() ? tokens.end() - 1 : tokens.begin();
      std::vector drawn(std::make_move_iterator(first_drawn), std::make_move_iterator(tokens.end()));
      tokens.erase(first_drawn, tokens.end());
      threads_.advance(draws_[taken_], drawn);
      std::ranges::move(drawn, std::back_inserter(tokens));
    }
  }

  void add_forced(messages::StepResult& result, int vocab) const {
    std::vector<std::vector<model::Token>> forced = threads_.await_forced(draws_);
    for (size_t i = 0; i < forced.size(); ++i) {
      const auto unknown =
          std::ranges::find_if(forced[i], [&](model::Token token) { return token >= vocab; });
      result.runs[runs_[i]].forced.assign(forced[i].begin(), unknown);
    }
  }

 private:
  MaskThreads& threads_;
  std::vector<MaskThreads::Draw> draws_;
  std::vector<size_t> logit_rows_;
  std::vector<size_t> runs_;
  size_t taken_ = 0;
};

}  // namespace

void Constraints::prepare(const messages::PrepareConstraint& order,
                          std::function<void(messages::ConstraintPrepared)> reply) {
  const std::stop_source dropped;
  auto& [allowance, users] = allowances_[order.request];
  if (users++ == 0) allowance = std::make_shared<MaskAllowance>();
  {
    const std::scoped_lock lock(mutex_);
    prepared_[order.id] = {.dropped = dropped,
                           .stop_tokens = order.stop_tokens,
                           .request = order.request,
                           .allowance = allowance};
  }
  grammars_.get(order.tenant, order.constraint, dropped.get_token(),
                [this, id = order.id, dropped, reply = std::move(reply)](const Compiled& compiled) {
                  const std::scoped_lock lock(mutex_);
                  if (dropped.stop_requested()) return;
                  prepared_.at(id).grammar = compiled.grammar;
                  reply({id, compiled.error});
                });
}

void Constraints::end(const Prepared& prepared) {
  prepared.dropped.request_stop();
  if (prepared.stay) threads_.abandon(*prepared.stay);
  if (--allowances_.at(prepared.request).second == 0) allowances_.erase(prepared.request);
}

void Constraints::drop(messages::ConstraintId id) {
  const std::scoped_lock lock(mutex_);
  if (const auto entry = prepared_.extract(id)) end(entry.mapped());
}

void Constraints::clear() {
  slots_.clear();
  const std::scoped_lock lock(mutex_);
  for (const auto& [id, prepared] : prepared_) end(prepared);
  prepared_.clear();
}

void Constraints::open(const messages::SlotOpening& opening) {
  slots_.erase(opening.slot);
  if (opening.constraint == messages::ConstraintId{}) return;
  const std::scoped_lock lock(mutex_);
  const auto found = prepared_.find(opening.constraint);
  invariant(found != prepared_.end() && found->second.grammar, "a slot's constraint is prepared");
  Prepared& prepared = found->second;
  prepared.stay =
      threads_.open(prepared.grammar, prepared.stop_tokens,
                    {opening.tokens.begin() + opening.prompt_length, opening.tokens.end()},
                    static_cast<int>(opening.tokens.size()), prepared.allowance, prepared.stay.get());
  slots_[opening.slot] = {opening.constraint, prepared.stay};
}

Constraints::OnResult Constraints::attach(const messages::Step& step, kernels::Batch& batch,
                                          OnResult on_result, const OnMaskReady& on_mask_ready) {
  for (const messages::SlotOpening& opening : step.openings) open(opening);
  if (slots_.empty()) return on_result;
  const auto draws = std::make_shared<StepDraws>(threads_);
  size_t logit_rows = 0;
  for (size_t i = 0; i < step.runs.size(); ++i) {
    const messages::Run& run = step.runs[i];
    logit_rows += run.scored_rows + run.drawn_rows;
    const auto slot = slots_.find(run.slot);
    if (run.drawn_rows == 0 || slot == slots_.end()) continue;
    const messages::MaskReady ready{slot->second.constraint, run.incarnation};
    MaskThreads::Draw draw{slot->second.stay, run.position + run.rows - run.drawn_rows + 1,
                           [on_mask_ready, ready] { on_mask_ready(ready); }, run.draft};
    threads_.expect(draw, step.wants_forced);
    draws->add(std::move(draw), logit_rows - run.drawn_rows, i);
  }
  if (draws->empty()) return on_result;

  batch.masks = [draws, logit_rows] { return draws->masks(logit_rows); };
  return [draws, wants_forced = step.wants_forced, vocab = vocab_,
          on_result = std::move(on_result)](messages::StepResult result) {
    draws->take(result);
    if (wants_forced) draws->add_forced(result, vocab);
    on_result(std::move(result));
  };
}

}  // namespace lorafleet::worker
