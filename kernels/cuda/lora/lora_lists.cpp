// Sizes, plans and uploads a linear layer's LoRA work lists.
#include "kernels/cuda/lora/lora_lists.h"

#include <algorithm>

#include "kernels/cuda/tensors.h"

namespace lorafleet::kernels::cuda {
namespace {

// For each processor. The blocks are those that it can hold at once.
constexpr int kShrinkBlocks = 2;
constexpr int kExpandBlocks = 4;

// A graph's grids shrink with its rows, since even idle blocks must wait for room beside the GEMM.
constexpr int kShrinkBlocksPerRow = 16;
constexpr int kExpandBlocksPerRow = 32;

LoraArgs shapes_of(const BackendSetup& setup, model::Linear linear) {
  const std::span<const model::Module> modules = model::modules_of(setup.spec, linear);
  LoraArgs shapes = {.tiles_per_page = setup.pages.tiles_per_page,
                     .table_entries = table_entries(setup.spec),
                     .first_entry = place_of(modules.front()),
                     .parts = static_cast<int>(modules.size()),
                     .in_cols = model::shape_of(setup.spec, modules.front()).in};
  for (int part = 0; part < shapes.parts; ++part) {
    shapes.out_cols += padded(rank_shape_of(setup.spec, modules[part], setup.tp_rank).out);
    shapes.part_starts[part + 1] = shapes.out_cols;
  }
  shapes.in_stride = shapes.in_cols;
  const int64_t shrunk_cols =
      is_row_parallel(modules.front()) ||
              !lora_sharding(setup.spec, modules.front(), setup.tp_rank).sums_shrinks()
          ? shapes.in_cols
          : lora_window(setup.spec.hidden, setup.tp_rank).size;
  // With an empty window the shrink still runs, and leaves zeros.
  shapes.splits = std::max(1, divide_up(static_cast<int>(shrunk_cols), kSplitCols));
  shapes.split_sums = setup.limits.max_row_groups * shapes.parts;
  return shapes;
}

}  // namespace

LoraLists::LoraLists(const BackendSetup& setup, model::Linear linear, int processors)
    : spec_(setup.spec),
      tuning_(setup.tuning),
      tp_rank_(lora_sharding(spec_, modules_of(spec_, linear).front(), setup.tp_rank)),
      linear_(linear),
      processors_(processors),
      max_rows_(traits_of(linear).on_logit_rows ? setup.limits.max_logit_rows : setup.limits.max_rows),
      shapes_(shapes_of(setup, linear)),
      counts_(1),
      terms_(setup.limits.max_row_groups),
      shrink_units_(shapes_.split_sums),
      expand_units_(2 * tuning_.expand_units * processors + max_rows_ * shapes_.parts),
      row_parts_(padded(max_rows_)),
      unfused_rows_(max_rows_) {}

void LoraLists::stage(std::span<const Segment> segments, int bucket, Forms forms, Upload& upload) {
  launches_ = {};
  if (!has_adapters(segments)) return;
  const bool fusable =
      traits_of(linear_).gated && shapes_.parts == 2 && spec_.activation == model::Activation::kSilu;
  LoraPlan plan = plan_lora(spec_, linear_, segments,
                            {.forms = forms,
                             .wide_expand = fusable ? WideExpand::kFused : WideExpand::kToDelta,
                             .expand_units = tuning_.expand_units * processors_,
                             .tp_rank = tp_rank_,
                             .wide_rows = tuning_.wide_lora_rows});
  invariant(plan.sums <= shapes_.split_sums, "a step's rows × ranks are within its limit");

  const bool recorded = forms == Forms::kNarrowOnly && !traits_of(linear_).on_logit_rows;
  const int shrinks = recorded ? kShrinkBlocksPerRow * bucket : plan.shrink.narrow * shapes_.splits;
  const int expands = recorded ? kExpandBlocksPerRow * bucket : plan.expand.narrow;
  launches_ = {.narrow_shrink_blocks = std::min(shrinks, kShrinkBlocks * processors_),
               .narrow_expand_blocks = std::min(expands, kExpandBlocks * processors_),
               .wide_shrink = {plan.shrink.narrow, plan.shrink.wide()},
               .wide_expand = {plan.expand.narrow, plan.expand.wide()},
               .sums = plan.sums,
               .fused = fusable && plan.expand.wide() > 0,
               .unfused_rows = static_cast<int>(plan.unfused_rows.size())};
  if (!launches_.any()) return;

  plan.row_parts.resize(bucket);
  upload.add_value(counts_.data(), LoraCounts{plan.shrink.narrow, plan.expand.narrow});
  upload.add(terms_, plan.terms);
  upload.add(shrink_units_, plan.shrink.units);
  upload.add(expand_units_, plan.expand.units);
  upload.add(row_parts_, plan.row_parts);
  if (launches_.fused) upload.add(unfused_rows_, plan.unfused_rows);
}

LoraArgs LoraLists::args_for(int layer) const {
  LoraArgs args = shapes_;
  args.first_entry += layer * model::entries_per_layer(spec_.experts.count);
  args.counts = counts_.data();
  args.terms = terms_.data();
  args.shrink_units = shrink_units_.data();
  args.expand_units = expand_units_.data();
  return args;
}

LoraArgs LoraLists::within_window(LoraArgs args) const {
  if (!sums_shrinks()) return args;
  const Range window = lora_window(spec_.hidden, tp_rank_);
  if (is_row_parallel(modules_of(spec_, linear_).front())) {
    args.part_starts[0] = static_cast<int>(window.begin);
    args.part_starts[1] = static_cast<int>(window.begin + window.size);
  } else {
    args.in += window.begin;
    args.in_cols = static_cast<int>(window.size);
  }
  return args;
}

bool has_adapters(std::span<const Segment> segments) {
  return std::ranges::any_of(segments, [](const Segment& segment) { return !segment.adapters.empty(); });
}

}  // namespace lorafleet::kernels::cuda
