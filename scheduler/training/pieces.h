// Cuts one operation's sequences into the pieces of steps, and gathers their log-probabilities.
#pragma once

#include "messages/runs.h"

namespace lorafleet::scheduler {

// What is left of a step.
struct StepRoom {
  int step_rows = 0;
  int rows = 0;
  int sequences = 0;
};

class PieceCutter {
 public:
  // `operation` must outlive this.
  explicit PieceCutter(const messages::RunOperation& operation);

  // As many as fit, in order. Give it their log-probabilities before the next call.
  std::vector<messages::TrainingPiece> cut(StepRoom& room);
  void take(std::span<const float> logprobs);

  bool is_done() const { return next_ == operation_.sequences.size(); }
  bool is_within_sequence() const { return piece_ > 0; }
  messages::OperationResult result() const;

 private:
  const messages::RunOperation& operation_;
  std::vector<float> logprobs_;
  size_t next_ = 0;
  size_t first_logprob_ = 0;  // Of that sequence.
  int piece_ = 0;             // Of that sequence, if it is long.
  std::vector<std::span<float>> awaited_;
};

}  // namespace lorafleet::scheduler
