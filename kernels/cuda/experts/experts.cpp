// Orders the experts' kernels.
#include "kernels/cuda/experts/experts.h"
#include "kernels/cuda/training/copies.h"

#include <algorithm>

namespace lorafleet::kernels::cuda {

Experts::Experts(const BackendSetup& setup, const DeviceInfo& device, const BaseProducts& products)
    : spec_(setup.spec),
      products_(products),
      unit_share_(setup.tuning.expert_unit_share),
      processors_(device.processors),
      lora_lists_(setup, modules_in(spec_, model::Product::kExperts)),
      choices_(static_cast<size_t>(setup.limits.max_rows) * spec_.experts.active),
      by_expert_(choices_.size()),
      by_adapter_(choices_.size()),
      y_(choices_.size() * std::max(2 * spec_.experts.intermediate, spec_.hidden)),
      inner_(std::max(choices_.size() * spec_.experts.intermediate,
                      static_cast<size_t>(setup.limits.max_rows) * spec_.hidden)) {}

void Experts::stage(const Batch& batch, const StepView& step, Forms forms, Upload& upload) {
  loras_ = lora_lists_.stage(batch.segments, step.bucket, forms, step.pool->data(), upload);
}

// A unit holds more than the mean of an expert's pairs, so that few experts are read twice.
UnitRows Experts::unit_rows(int bucket) const {
  const int wanted =
      std::min(bucket, divide_up(unit_share_ * bucket * spec_.experts.active, spec_.experts.count));
  if (wanted <= static_cast<int>(UnitRows::kFew)) return UnitRows::kFew;
  return wanted <= 2 * static_cast<int>(UnitRows::kSome) ? UnitRows::kSome : UnitRows::kMany;
}

void Experts::route(const StepView& step, const LinearResult& logits, const Route& route) const {
  const model::Experts& experts = spec_.experts;
  route_rows(step.queue, step.slots, step.bucket, logits,
             {experts.count, experts.active, experts.groups, experts.active_groups, experts.scoring,
              experts.normalize, experts.scale, values_of(route.choice_bias), values_of(route.expert_scales),
              choices_.data(), first_held(), held()});
  const auto sorting = [&](const PairList& to, int rows) {
    return SortArgs{choices_.data(), experts.active,      held(), rows, to.pairs.data(),
                    to.units.data(), to.unit_count.data()};
  };
  sort_pairs(step.queue, step.bucket, sorting(by_expert_, static_cast<int>(unit_rows(step.bucket))),
             by_adapter_.unit_count.data());
  if (loras_.rows != nullptr)
    sort_segments(step.queue, step.bucket, sorting(by_adapter_, kNarrowRows), loras_);
}

uint16_t* Experts::run(const StepView& step, const ExpertsArgs& args) const {
  const model::Experts& experts = spec_.experts;
  const Pairs pairs = {choices_.data(), step.bucket, experts.active};
  run_linear(step, *args.gate_up.weight,
             {table_entry(experts.count, args.layer, traits_of(args.gate_up.linear).first, first_held()), 2,
              rows_of(args.in).numbers(), spec_.hidden, experts.active, experts.intermediate, y_.data()});
  const auto keep = [&](const ExpertMatrix& matrix) {
    if (!matrix.kept.empty())
      keep_pairs(step.queue, choices_.data(), y_.data(), values_of(matrix.bias), matrix.kept);
  };
  keep(args.gate_up);
  activate_pairs(step.queue, pairs, args.activation, y_.data(), values_of(args.gate_up.bias),
                 experts.intermediate, inner_.data());
  run_linear(step, *args.down.weight,
             {table_entry(experts.count, args.layer, traits_of(args.down.linear).first, first_held()), 1,
              inner_.data(), experts.intermediate, 1, spec_.hidden, y_.data()});
  keep(args.down);
  add_up_pairs(step.queue, pairs, y_.data(), values_of(args.down.bias),
               args.shared != nullptr ? rows_of(args.shared).numbers() : nullptr, spec_.hidden,
               inner_.data());
  return inner_.data();
}

void Experts::run_linear(const StepView& step, const Matrix& weight, const ExpertLinear& linear) const {
  const model::Experts& experts = spec_.experts;
  const auto& packed = dynamic_cast<const PackedMatrix&>(weight);
  invariant(std::ssize(packed.parts) == held() * linear.modules && packed.most_rows == linear.outs &&
                packed.in_cols == linear.in_cols,
            "a matrix has its experts' shapes");
  const UnitRows form = unit_rows(step.bucket);
  const int rows = static_cast<int>(form);
  const int pair_count = step.bucket * experts.active;
  // An expert's first pair opens a unit, and so does every `rows`-th after it.
  const int used = std::min(held(), pair_count);
  products_.run(step.queue, packed,
                {.unit_rows = form,
                 .rows = (used + (pair_count - used) / rows) * rows,
                 .sorted = by_expert_.view(linear.pairs_per_row),
                 .parts = linear.modules,
                 .in = products_.input_for(step.queue, weight, linear.in, pair_count / linear.pairs_per_row,
                                           linear.in_cols),
                 .in_stride = linear.in_cols,
                 .out = linear.y,
                 .out_stride = linear.modules * linear.outs});
  constexpr int kLoraBlocksPerProcessor = 8;
  if (loras_.rows != nullptr)
    add_expert_loras(step.queue, by_adapter_.view(experts.active),
                     std::min(pair_count, kLoraBlocksPerProcessor * processors_), loras_, linear);
}

void Experts::poison(cudaStream_t stream) const {
  y_.poison(stream);
  inner_.poison(stream);
}

}  // namespace lorafleet::kernels::cuda
