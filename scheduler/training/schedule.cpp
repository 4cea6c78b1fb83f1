// A batch's loss is the mean over its targets.
#include "scheduler/training/schedule.h"

#include <algorithm>
#include <numeric>
#include <random>

namespace lorafleet::scheduler {
namespace {

constexpr int kStepsPerWarmUpStep = 20;

void weigh_evenly(std::vector<messages::TrainingSequence>& sequences) {
  double total = 0;
  for (const auto& sequence : sequences)
    total = std::accumulate(sequence.weights.begin(), sequence.weights.end(), total);
  for (messages::TrainingSequence& sequence : sequences) {
    for (float& weight : sequence.weights) weight = static_cast<float>(weight / total);
  }
}

}  // namespace

double rate_at(const messages::SupervisedJob& job, int64_t step) {
  const int64_t steps = steps_per_epoch(job) * job.epochs;
  const int64_t rising = std::max<int64_t>(1, steps / kStepsPerWarmUpStep);
  return job.rate * std::min(static_cast<double>(step) / rising,
                             static_cast<double>(steps + 1 - step) / (steps + 1 - rising));
}

messages::RunOperation JobSchedule::operation(RunRecords& records, const StoredRun& run, int64_t number) {
  using Kind = messages::RunOperation::Kind;
  const messages::SupervisedJob& job = *run.record.job;
  const auto [epoch, within] = std::div(number - 1, operations_per_epoch(job));
  if (epoch == job.epochs) return {.kind = Kind::kPublish, .name = job.name};
  if (within % 2 == 1) {
    const auto rate = static_cast<float>(rate_at(job, steps_among(job, number)));
    return {.kind = Kind::kUpdate,
            .adam = {.rate = rate, .beta1 = 0.9F, .beta2 = 0.999F, .epsilon = 1e-8F, .clip_norm = 1}};
  }
  messages::RunOperation operation{.kind = within == 2 * steps_per_epoch(job) ? Kind::kScore : Kind::kLearn};
  if (operation.kind == Kind::kScore) {
    for (int64_t index = 1; index <= job.validation_examples; ++index)
      operation.sequences.push_back(records.example(run.number, -index));
  } else {
    if (std::exchange(epoch_, epoch) != epoch) {
      // std::shuffle differs between C++ libraries, and a job may outlast an upgrade.
      order_.resize(job.examples);
      std::iota(order_.begin(), order_.end(), 0);
      std::mt19937_64 random(run.record.start.seed + 1 + epoch);
      for (size_t left = order_.size(); left > 1; --left)
        std::swap(order_[left - 1], order_[random() % left]);
    }
    const int64_t first = within / 2 * job.batch_size;
    for (int64_t place = first; place < std::min(job.examples, first + job.batch_size); ++place)
      operation.sequences.push_back(records.example(run.number, order_[place]));
  }
  weigh_evenly(operation.sequences);
  return operation;
}

}  // namespace lorafleet::scheduler
