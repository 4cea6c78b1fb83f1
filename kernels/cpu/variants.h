// What adapters' arrays do to the running step.
#pragma once

#include <deque>
#include <span>
#include <vector>

#include "kernels/cpu/context.h"
#include "kernels/cpu/gemm.h"
#include "kernels/variant_plan.h"

namespace lorafleet::kernels::cpu {

// For the step's rows, or for its logit rows. Any thread may call the const functions.
class Variants {
 public:
  explicit Variants(const Context& context) : context_(context) {}

  void plan(std::span<const Segment> segments) { plan_ = plan_variants(segments); }

  model::Reach reach() const { return plan_.reach; }
  std::span<const VariantUnit> units() const { return plan_.units; }
  RowVariants of(int row) const;

  // `values` is one entry of the embedding, in a row of a CpuRows.
  void change_embedding(model::Embedding embedding, int row, int id, float* values) const;
  // `sums` [rows.count, 32] hold the panel's W x + bias.
  void change_panel(const LinearArgs& args, const Panel& panel, RowRange rows, float* sums) const;

 private:
  const Context& context_;
  VariantPlan plan_;
};

// One site's norm for each row: `base`, or a copy with what the row's adapter replaces.
class RowNorms {
 public:
  RowNorms(const Variants& variants, int site, const Norm& base);

  const Norm& of(int row) const { return row < std::ssize(norms_) ? norms_[row] : base_; }

 private:
  Norm base_;
  std::deque<CpuVector> copies_;
  std::vector<Norm> norms_;
};

}  // namespace lorafleet::kernels::cpu
