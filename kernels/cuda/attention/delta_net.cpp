// Lists a step's runs, and orders a delta net's two kernels.
#include "kernels/cuda/attention/delta_net.h"

#include <algorithm>

#include "kernels/cuda/tensors.h"

namespace lorafleet::kernels::cuda {
namespace {

NumberColumns numbers_of(const Columns& columns) {
  return {rows_of(columns.rows).numbers(), padded(rows_of(columns.rows).cols()), columns.order};
}

}  // namespace

DeltaNets::DeltaNets(const BackendSetup& setup)
    : shape_(setup.spec.delta),
      runs_(setup.limits.max_slots),
      convolved_(static_cast<size_t>(setup.limits.max_rows) * shape_.key_heads * shape_.channels()),
      factors_(size_t{2} * setup.limits.max_rows * shape_.value_heads) {}

void DeltaNets::stage(const Batch& batch, int bucket, Forms forms, Upload& upload) {
  std::vector<DeltaRun> runs;
  for (int row = 0; const Run& run : batch.runs) {
    if (run.rows > 0) runs.push_back({row, run.rows});
    row += run.rows;
  }
  // A graph's launches depend on its bucket alone.
  if (forms == Forms::kNarrowOnly) runs.resize(std::min<size_t>(bucket, runs_.size()));
  launched_runs_ = static_cast<int>(runs.size());
  upload.add(runs_, runs);
}

void DeltaNets::run(const StepView& step, const DeltaNetArgs& args) const {
  const DeltaCall call = {.shape = shape_,
                          .slots = step.slots.of_group(args.cache.group),
                          .state = step.pool->state_of(args.cache),
                          .runs = runs_.data(),
                          .queries = numbers_of(args.queries),
                          .keys = numbers_of(args.keys),
                          .values = numbers_of(args.values),
                          .writes = numbers_of(args.writes),
                          .decays = numbers_of(args.decays),
                          .convolution = values_of(args.convolution),
                          .rates = values_of(args.rates),
                          .decay_bias = values_of(args.decay_bias),
                          .convolved = convolved_.data(),
                          .factors = factors_.data(),
                          .out = rows_of(args.out).numbers()};
  convolve_rows(step.queue, call, step.bucket);
  update_states(step.queue, call, launched_runs_);
}

void DeltaNets::poison(cudaStream_t stream) const {
  convolved_.poison(stream);
  factors_.poison(stream);
}

}  // namespace lorafleet::kernels::cuda
