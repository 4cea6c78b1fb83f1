// Where a sequence is cut depends only on a step's rows, so its gradient does not depend on other runs.
#include "scheduler/training/pieces.h"

#include <algorithm>

namespace lorafleet::scheduler {

PieceCutter::PieceCutter(const messages::RunOperation& operation) : operation_(operation) {
  size_t positions = 0;
  for (const messages::TrainingSequence& sequence : operation.sequences) positions += sequence.tokens.size();
  logprobs_.resize(positions);
}

std::vector<messages::TrainingPiece> PieceCutter::cut(StepRoom& room) {
  using Pass = messages::TrainingPiece::Pass;
  const bool learns = operation_.kind == messages::RunOperation::Kind::kLearn;
  std::vector<messages::TrainingPiece> pieces;
  while (!is_done() && room.sequences > 0) {
    const messages::TrainingSequence& sequence = operation_.sequences[next_];
    const auto length = static_cast<int>(sequence.tokens.size());
    const int taken = std::min(length, room.step_rows);
    if (taken > room.rows) break;
    room.rows -= taken;
    --room.sequences;
    const int last = (length - 1) / room.step_rows;
    const int position = (piece_ <= last ? piece_ : 2 * last - piece_) * room.step_rows;
    const Pass pass = !learns ? Pass::kScore : piece_ < last ? Pass::kFill : Pass::kLearn;
    pieces.push_back({sequence, position, std::min(room.step_rows, length - position), pass});
    if (pass != Pass::kFill) awaited_.emplace_back(&logprobs_[first_logprob_ + position], pieces.back().rows);
    if (piece_++ < (learns ? 2 * last : last)) break;
    piece_ = 0;
    first_logprob_ += length;
    ++next_;
  }
  return pieces;
}

void PieceCutter::take(std::span<const float> logprobs) {
  for (const std::span<float> place : std::exchange(awaited_, {})) {
    invariant(place.size() <= logprobs.size(), "a worker scores every row of a piece");
    std::ranges::copy(logprobs.first(place.size()), place.begin());
    logprobs = logprobs.subspan(place.size());
  }
}

messages::OperationResult PieceCutter::result() const {
  messages::OperationResult result{.logprobs = logprobs_};
  auto logprob = logprobs_.begin();
  for (const messages::TrainingSequence& sequence : operation_.sequences) {
    result.lengths.push_back(static_cast<int>(sequence.tokens.size()));
    for (size_t i = 0; i < sequence.tokens.size(); ++i)
      result.loss += loss_of(operation_.loss, *logprob++, sequence.weights[i],
                             sequence.sampled.empty() ? 0 : sequence.sampled[i])
                         .value;
  }
  return result;
}

}  // namespace lorafleet::scheduler
