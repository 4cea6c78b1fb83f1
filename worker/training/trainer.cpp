// Every rank gets the same work, and holds the same runs.
#include "worker/training/trainer.h"

#include <algorithm>
#include <cmath>

#include "kernels/work_list.h"
#include "worker/training/training_step.h"

namespace lorafleet::worker {
namespace {

constexpr int kLeastTrainingRows = 16;

}  // namespace

// A step keeps all its activations. It has as many rows as keep those within half of the pool.
Trainer::Trainer(const model::ModelSpec& spec, Shard& shard, int pool_pages) : spec_(spec), shard_(shard) {
  const kernels::StepLimits& limits = shard.setup.limits;
  if (!why_untrainable(spec).empty() || shard.setup.tp_rank.whole_experts || limits.max_model_len < 2) return;
  step_rows_ = std::min({kernels::kMaxGraphRows, limits.max_logit_rows, limits.max_model_len - 1,
                         limits.max_row_groups / model::groups_of(model::kMaxTrainedRank)});
  const auto pages_for = [&](int longest) {
    return Workspace(shard, step_rows_, longest, std::nullopt).pages;
  };
  while (step_rows_ >= 2 * kLeastTrainingRows && pages_for(step_rows_) > pool_pages / 2) step_rows_ /= 2;
  do {
    workspace_pages_.push_back(pages_for(longest_for(static_cast<int>(workspace_pages_.size()))));
  } while (longest_for(static_cast<int>(workspace_pages_.size()) - 1) < limits.max_model_len);
}

int Trainer::longest_for(int workspace) const {
  return std::min(step_rows_ << workspace, shard_.setup.limits.max_model_len);
}

messages::TrainingResult Trainer::run(const messages::TrainingWork& work,
                                      const std::function<void()>& pause) {
  std::erase_if(runs_, [&](const auto& held) {
    return std::ranges::count(work.runs, held.first, &messages::RunWork::run) == 0;
  });
  messages::TrainingResult result;
  for (const messages::RunWork& own : work.runs) {
    result.runs.push_back(change(own));
    ++progress_;
    pause();
  }
  if (!std::ranges::all_of(work.runs, [](const messages::RunWork& own) { return own.pieces.empty(); }))
    run_pieces(work, result, pause);
  // The scheduler may give the pages away once it has the result, so this waits for the device.
  std::byte first{};
  kernels::Training& device = shard_.backend->training();
  device.download(&first, device.page(work.first_page), 1);
  return result;
}

messages::RunOutcome Trainer::change(const messages::RunWork& work) {
  if (work.start) {
    runs_.erase(work.run);
    runs_.try_emplace(work.run, spec_, shard_, *work.start, work.first_page);
  }
  TrainedRun& run = runs_.at(work.run);
  messages::RunOutcome outcome;
  if (!work.write.empty()) run.write(work.offset, work.write);
  if (work.read_bytes > 0 && shard_.setup.tp_rank.leads())
    outcome.bytes = run.read(work.offset, work.read_bytes);
  if (work.update) outcome.gradient_norm = run.update(*work.update);
  if (!std::isfinite(outcome.gradient_norm)) {
    outcome.error = "the gradient is not finite";
  } else if (!work.pieces.empty() && run.adapter() == nullptr) {
    outcome.error = "the weights have grown too large for 16 bits";
  }
  return outcome;
}

void Trainer::run_pieces(const messages::TrainingWork& work, messages::TrainingResult& result,
                         const std::function<void()>& pause) {
  Workspace space(shard_, step_rows_, longest_for(work.workspace), work.first_page);
  TrainingStep step(shard_, space, step_rows_);
  for (const bool learning : {true, false}) {
    for (size_t i = 0; i < work.runs.size(); ++i) {
      const messages::RunWork& own = work.runs[i];
      if (own.pieces.empty() || !result.runs[i].error.empty()) continue;
      if ((own.pieces.front().pass == messages::TrainingPiece::Pass::kLearn) == learning)
        step.add(runs_.at(own.run), own, result.runs[i].logprobs);
    }
  }
  step.run(progress_, pause);
}

}  // namespace lorafleet::worker
