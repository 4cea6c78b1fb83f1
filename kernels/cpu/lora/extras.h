// What adapters' extras do to the running step.
#pragma once

#include <deque>
#include <span>
#include <vector>

#include "kernels/cpu/context.h"
#include "kernels/cpu/linear/gemm.h"
#include "kernels/extras_work.h"

namespace lorafleet::kernels::cpu {

// For the step's rows, or for its logit rows. Any thread may call the const functions.
class Extras {
 public:
  explicit Extras(const Context& context) : context_(context) {}

  void plan(std::span<const Segment> segments) { plan_ = plan_extras_work(segments); }

  model::Reach reach() const { return plan_.reach; }
  std::span<const ExtrasUnit> units() const { return plan_.units; }
  RowExtras of(int row) const;

  // `values` is one entry of the embedding, in a row of a CpuRows.
  void change_embedding(model::Embedding embedding, int row, int id, float* values) const;
  // `sums` [rows.count, 32] hold the panel's W x + bias.
  void change_panel(const LinearArgs& args, const Panel& panel, RowRange rows, float* sums) const;

 private:
  const Context& context_;
  ExtrasWork plan_;
};

// One site's norm for each row: `base`, or a copy with what the row's adapter replaces.
class RowNorms {
 public:
  RowNorms(const Extras& extras, const Norm& base);

  const Norm& of(int row) const { return row < std::ssize(norms_) ? norms_[row] : base_; }

 private:
  Norm base_;
  std::deque<CpuVector> copies_;
  std::vector<Norm> norms_;
};

}  // namespace lorafleet::kernels::cpu
