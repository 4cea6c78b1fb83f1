// Does the scheduler's training work on one rank.
#pragma once

#include <atomic>
#include <map>

#include "worker/training/trained_run.h"

namespace lorafleet::worker {

class Trainer {
 public:
  // `spec` is the whole model's, and `shard` is loaded.
  Trainer(const model::ModelSpec& spec, Shard& shard, int pool_pages);

  // These two are as in messages::Register.
  int step_rows() const { return step_rows_; }
  const std::vector<int>& workspace_pages() const { return workspace_pages_; }

  // For the thread that starts steps. It returns once the device has done the work.
  // It calls `pause` wherever the back end is free to run a step of requests.
  messages::TrainingResult run(const messages::TrainingWork& work, const std::function<void()>& pause);
  uint64_t progress() const { return progress_; }  // From any thread.

 private:
  int longest_for(int workspace) const;
  messages::RunOutcome change(const messages::RunWork& work);
  void run_pieces(const messages::TrainingWork& work, messages::TrainingResult& result,
                  const std::function<void()>& pause);

  const model::ModelSpec& spec_;
  Shard& shard_;
  int step_rows_ = 0;
  std::vector<int> workspace_pages_;
  std::map<uint64_t, TrainedRun> runs_;
  std::atomic<uint64_t> progress_ = 0;
};

}  // namespace lorafleet::worker
