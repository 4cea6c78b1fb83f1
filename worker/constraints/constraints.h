// A worker's structured output: the constraints that are prepared, and a matcher for each slot that has one.
#pragma once

#include <unordered_map>

#include "kernels/batch.h"
#include "messages/steps.gen.h"
#include "worker/constraints/grammar_cache.h"
#include "worker/constraints/mask_threads.h"

namespace lorafleet::worker {

// One thread calls these, in the order of the scheduler's messages. None blocks. It must outlive the steps.
class Constraints {
 public:
  using OnResult = std::function<void(messages::StepResult)>;
  using OnMaskReady = std::function<void(messages::MaskReady)>;

  // `base_folder` holds the base's tokenizer, and is first called when a constraint needs that. `vocab`
  // is the model's, which may have fewer tokens than a tokenizer.
  Constraints(std::function<std::filesystem::path()> base_folder, Supplier& supplier, int vocab)
      : vocab_(vocab), grammars_(std::move(base_folder), supplier) {}

  // `reply` is called on any thread, and not once the constraint is dropped.
  void prepare(const messages::PrepareConstraint& order,
               std::function<void(messages::ConstraintPrepared)> reply);
  void drop(messages::ConstraintId id);
  // Forgets an epoch's constraints and slots, and keeps the compiled grammars.
  void clear();

  // Gives `batch` its masks, if the step has constrained rows. Call what this returns in place of
  // `on_result`. `on_mask_ready` is called on any thread, and not once the constraint is dropped.
  OnResult attach(const messages::Step& step, kernels::Batch& batch, OnResult on_result,
                  const OnMaskReady& on_mask_ready);

 private:
  struct Prepared {
    std::stop_source dropped;
    std::shared_ptr<const text::Grammar> grammar;
    std::vector<model::Token> stop_tokens;
    messages::RequestId request = {};
    std::shared_ptr<MaskAllowance> allowance;
    std::shared_ptr<SlotStay> stay;  // The latest.
  };
  struct Slot {
    messages::ConstraintId constraint = {};
    std::shared_ptr<SlotStay> stay;
  };

  void open(const messages::SlotOpening& opening);
  void end(const Prepared& prepared);

  int vocab_;
  std::unordered_map<int, Slot> slots_;
  // Each with the number of its prepared constraints.
  std::unordered_map<messages::RequestId, std::pair<std::shared_ptr<MaskAllowance>, int>> allowances_;
  MaskThreads threads_;
  std::mutex mutex_;  // For `prepared_`.
  std::unordered_map<messages::ConstraintId, Prepared> prepared_;
  GrammarCache grammars_;
};

}  // namespace lorafleet::worker
