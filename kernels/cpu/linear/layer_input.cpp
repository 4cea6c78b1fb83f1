// Converts the rows once a layer, and chooses each panel's product.
#include "kernels/cpu/linear/layer_input.h"

#include <algorithm>

namespace lorafleet::kernels::cpu {

LayerInput::LayerInput(Context& context, int capacity, int most_cols) : context_(context) {
  const size_t pair_count = capacity * odd_lines(round_up(most_cols, kLineCols) / 2);
  if (context.paired) pairs_ = MappedArray<Pair>(pair_count);
  if (!context.setup.quantize_activations && !context.setup.spec.quantization.changes_inputs) return;
  rounded_.emplace(capacity, most_cols);
  if (context.paired) rounded_pairs_ = MappedArray<Pair>(pair_count);
}

void LayerInput::take(const CpuRows& from, int rows, const CpuMatrix& weight) {
  from_ = &from;
  weight_ = &weight;
  const int cols = round_up(from.cols, kLineCols);
  pair_stride_ = odd_lines(cols / 2);
  const bool rounds = weight.changes_input();
  if (!context_.paired && !rounds) return;
  if (rounds) rounded_->begin(weight);
  for_each_row(context_.threads, rows, [&](int row) {
    if (context_.paired) round_lines_to_pairs(from.row(row), cols, &pairs_[row * pair_stride_]);
    if (!rounds) return;
    rounded_->take(from.row(row), row);
    if (weight.paired && !rounded_->in_integers())
      round_lines_to_pairs(rounded_->floats({row, 1}).first, cols, &rounded_pairs_[row * pair_stride_]);
  });
}

void LayerInput::multiply(RowRange rows, const Panel& panel, const float* bias, float* sums) const {
  std::fill_n(sums, rows.count * kLineCols, 0.0F);
  for (int row = 0; bias != nullptr && row < rows.count; ++row)
    std::copy_n(bias, panel.cols, sums + row * kLineCols);
  const bool rounds = weight_->changes_input();
  if (rounds && rounded_->in_integers()) {
    rounded_->multiply(rows, panel, sums);
  } else if (weight_->paired && (panel.groups == nullptr || panel.groups->in_order)) {
    multiply_panel(rows_in(rounds ? rounded_pairs_ : pairs_, rows), *weight_, panel, sums);
  } else {
    multiply_panel(rounds ? rounded_->floats(rows) : rows_of(*from_, rows), *weight_, panel, sums);
  }
}

}  // namespace lorafleet::kernels::cpu
