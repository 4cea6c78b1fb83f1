// An expert's pairs keep their rows' order, so those of one segment stay neighbours and share its LoRA units.
#include "kernels/cpu/experts/experts.h"

#include <algorithm>
#include <numeric>

#include "kernels/cpu/linear/epilogue.h"

namespace lorafleet::kernels::cpu {
namespace {

constexpr int kOnOtherRank = -1;  // A pair's place, if its expert is not held here.

}  // namespace

ExpertLayers::ExpertLayers(Context& context, const LinearLayers& layers)
    : context_(context),
      layers_(layers),
      active_(context.setup.spec.experts.active),
      lora_(context, active_),
      outer_(allocate_rows(context.setup.limits.max_rows * active_, context.setup.spec.hidden)),
      inner_(allocate_rows(outer_->capacity, context.setup.spec.experts.intermediate)),
      pair_of_(outer_->capacity),
      unsorted_(outer_->capacity),
      segment_of_(outer_->capacity),
      ends_(context.setup.spec.experts.held().size),
      input_(context, outer_->capacity, std::max(outer_->cols, inner_->cols)) {}

void ExpertLayers::sort_pairs() {
  const Batch& batch = context_.step.batch();
  const auto first_held = static_cast<int>(context_.setup.spec.experts.held().begin);
  const auto is_held = [&](const Choice& choice) {
    return choice.expert >= first_held && choice.expert < first_held + std::ssize(ends_);
  };
  std::ranges::fill(ends_, 0);
  for (int row = 0; row < batch.rows; ++row) {
    for (const Choice& choice : layers_.routes().of(row)) {
      if (is_held(choice)) ++ends_[choice.expert - first_held];
    }
  }
  std::exclusive_scan(ends_.begin(), ends_.end(), ends_.begin(), 0);
  auto pair = pair_of_.begin();
  for (const Segment& segment : batch.segments) {
    for (int row = segment.first_row; row < segment.first_row + segment.rows; ++row) {
      for (const Choice& choice : layers_.routes().of(row)) {
        if (!is_held(choice)) {
          *pair++ = kOnOtherRank;
          continue;
        }
        *pair = ends_[choice.expert - first_held]++;
        unsorted_[*pair] = static_cast<int>(pair - pair_of_.begin());
        segment_of_[*pair++] = &segment;
      }
    }
  }

  blocks_.clear();
  runs_.clear();
  for (int expert = 0, begin = 0; expert < std::ssize(ends_); begin = ends_[expert++]) {
    for (int first = begin; first < ends_[expert]; first += kMaxTaskRows)
      blocks_.push_back({expert, {first, std::min(kMaxTaskRows, ends_[expert] - first)}});
    for (int place = begin; place < ends_[expert]; ++place) {
      if (place == begin || segment_of_[place] != segment_of_[place - 1])
        runs_.push_back({{place, 0}, segment_of_[place]->adapters, first_held + expert});
      ++runs_.back().rows.count;
    }
  }
}

void ExpertLayers::begin_product(int layer, const ExpertMatrix& matrix, const CpuRows& in) {
  input_.take(in, ends_.back(), unwrap(*matrix.weight));
  lora_.shrink(layer, matrix.linear, runs_, input_);
}

void ExpertLayers::compute_panel(const ExpertMatrix& matrix, const Block& block, int panel,
                                 float* sums) const {
  const CpuMatrix& weight = unwrap(*matrix.weight);
  const Panel& outputs = weight.panels[block.expert * weight.panels_per_copy + panel];
  const float* bias = values_of(matrix.bias);
  input_.multiply(block.pairs, outputs,
                  bias != nullptr ? bias + block.expert * weight.out + outputs.col : nullptr, sums);
  lora_.expand(outputs, block.pairs, sums);
  for (int i = 0; !matrix.kept.empty() && i < block.pairs.count; ++i)
    std::copy_n(sums + i * kLineCols, outputs.cols,
                matrix.kept.row(unsorted_[block.pairs.first + i]) + outputs.col);
}

void ExpertLayers::run_gate_up(const ExpertsArgs& args) {
  const CpuMatrix& weight = unwrap(*args.gate_up.weight);
  begin_product(args.layer, args.gate_up, *outer_);
  const int across = weight.panels_per_copy / 2;
  context_.threads.run(static_cast<int>(blocks_.size()) * across, [&](int task, int /*thread*/) {
    const Block& block = blocks_[task / across];
    const int panel = task % across * 2;
    alignas(64) PanelSums gate;
    alignas(64) PanelSums up;
    compute_panel(args.gate_up, block, panel, gate.data());
    compute_panel(args.gate_up, block, panel + 1, up.data());
    store_activated(args.activation, gate.data(), up.data(),
                    {inner_.get(), block.pairs, weight.panels[panel].col, weight.panels[panel].cols});
  });
}

void ExpertLayers::run_down(const ExpertsArgs& args) {
  const CpuMatrix& weight = unwrap(*args.down.weight);
  begin_product(args.layer, args.down, *inner_);
  const int across = weight.panels_per_copy;
  context_.threads.run(static_cast<int>(blocks_.size()) * across, [&](int task, int /*thread*/) {
    const Block& block = blocks_[task / across];
    const int panel = task % across;
    alignas(64) PanelSums sums;
    compute_panel(args.down, block, panel, sums.data());
    store_sums(sums.data(), {outer_.get(), block.pairs, weight.panels[panel].col, weight.panels[panel].cols});
  });
}

// Rank 0 alone brings the residual to the all-reduce.
void ExpertLayers::combine(const ExpertsArgs& args, int row) const {
  const int hidden = context_.setup.spec.hidden;
  const AddAndNorm add = args.epilogue.value_or(AddAndNorm{.residual = args.out});
  float* residual = unwrap(*add.residual).row(row);
  if (!args.epilogue || !context_.setup.tp_rank.leads()) std::fill_n(residual, hidden, 0.0F);
  const float multiplier = add.multiplier;
  if (args.shared != nullptr) add_multiple(multiplier, unwrap(*args.shared).row(row), residual, hidden);
  const int* pair = &pair_of_[static_cast<size_t>(row) * active_];
  for (const Choice& choice : layers_.routes().of(row)) {
    if (const int place = *pair++; place != kOnOtherRank)
      add_multiple(multiplier * choice.weight, outer_->row(place), residual, hidden);
  }
}

void ExpertLayers::run(const ExpertsArgs& args) {
  const int rows = context_.step.batch().rows;
  sort_pairs();
  for_each_row(context_.threads, rows, [&](int row) {
    for (const int place : std::span(pair_of_).subspan(static_cast<size_t>(row) * active_, active_)) {
      if (place != kOnOtherRank) std::copy_n(unwrap(*args.in).row(row), outer_->cols, outer_->row(place));
    }
  });
  run_gate_up(args);
  run_down(args);
  for_each_row(context_.threads, rows, [&](int row) { combine(args, row); });
  args.epilogue ? layers_.add_up_and_norm(*args.epilogue, unwrap(*args.out))
                : layers_.add_up_ranks(*args.out);
}

// The padding of an input's rows must stay zero.
void ExpertLayers::poison() const {
  lora_.poison();
  for (const CpuRows* rows : {outer_.get(), inner_.get()}) {
    for (int row = 0; row < rows->capacity; ++row)
      std::fill_n(rows->row(row), rows->cols, std::numeric_limits<float>::quiet_NaN());
  }
}

}  // namespace lorafleet::kernels::cpu
