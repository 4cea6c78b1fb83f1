// The input of the running layer, in the forms that its products take.
#pragma once

#include <optional>

#include "kernels/cpu/context.h"
#include "kernels/cpu/linear/rounded_rows.h"

namespace lorafleet::kernels::cpu {

template <class Body>
void for_each_row(ThreadPool& threads, int rows, const Body& body) {
  constexpr int kRowsPerTask = 4;
  threads.run(ceil_div(rows, kRowsPerTask), [&](int task, int /*thread*/) {
    const int end = std::min(rows, (task + 1) * kRowsPerTask);
    for (int row = task * kRowsPerTask; row < end; ++row) body(row);
  });
}

class LayerInput {
 public:
  LayerInput(Context& context, int capacity, int most_cols);

  // `from` and `weight` must last until the next call.
  void take(const CpuRows& from, int rows, const CpuMatrix& weight);
  // sums [rows.count, 32] = bias [panel.cols] + the rows × a panel of that weight. Any thread may call this.
  void multiply(RowRange rows, const Panel& panel, const float* bias, float* sums) const;

  // Adapters see these, which --quantize-activations leaves alone. There are pairs only for Context::paired.
  const CpuRows& floats() const { return *from_; }
  PairedRows pairs(RowRange rows, int first_col) const { return rows_in(pairs_, rows, first_col); }

  size_t bytes() const {
    return pairs_.bytes() + rounded_pairs_.bytes() + (rounded_ ? rounded_->bytes() : 0);
  }

 private:
  PairedRows rows_in(const MappedArray<Pair>& all, RowRange rows, int first_col = 0) const {
    return {&all[rows.first * pair_stride_ + first_col / 2], pair_stride_, rows.count};
  }

  Context& context_;
  const CpuRows* from_ = nullptr;
  const CpuMatrix* weight_ = nullptr;
  MappedArray<Pair> pairs_;
  size_t pair_stride_ = 0;
  std::optional<RoundedRows> rounded_;
  MappedArray<Pair> rounded_pairs_;  // The floats of `rounded_`, in bfloat16.
};

}  // namespace lorafleet::kernels::cpu
