// One step over pieces of training runs' sequences: the serving decoder's forward pass, and then the backward
// pass.
#pragma once

#include <atomic>

#include "worker/training/pass.h"

namespace lorafleet::worker {

class TrainingStep {
 public:
  TrainingStep(Shard& shard, Workspace& space, int step_rows);

  // Add the runs that learn first. Their log-probabilities will be appended to `logprobs`, on rank 0.
  void add(TrainedRun& run, const messages::RunWork& work, std::vector<float>& logprobs);
  // It waits for the device, and counts its operations in `progress`.
  // It calls `pause` between those of the backward pass, which use only the workspace.
  void run(std::atomic<uint64_t>& progress, const std::function<void()>& pause);

 private:
  struct Scored {
    std::vector<float>* logprobs;
    size_t index;
  };

  // Returns the first page of the copy of its state from before the piece.
  int place_sequence(int slot, const messages::TrainingPiece& piece);
  void add_targets(int first_row, const messages::TrainingPiece& piece, const model::Loss& loss,
                   std::vector<float>& logprobs);
  void run_forward(Taped& taped);
  void run_backward(std::atomic<uint64_t>& progress, const std::function<void()>& pause);
  void upload_turns();

  Shard& shard_;
  int step_rows_;
  int first_slot_;
  int next_page_;
  Pass pass_;
  kernels::Batch batch_;
  kernels::SlotOpening target_slot_;
  std::vector<kernels::TargetRow> targets_;
  std::vector<Scored> scored_;  // By logit row.
};

}  // namespace lorafleet::worker
