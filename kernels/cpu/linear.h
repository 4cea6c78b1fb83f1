// Linear layers with their adapters and epilogues, and the embedding.
#pragma once

#include "kernels/cpu/context.h"
#include "kernels/cpu/lora.h"
#include "kernels/cpu/variants.h"

namespace lorafleet::kernels::cpu {

std::unique_ptr<CpuRows> allocate_rows(int capacity, int cols);

// A layer is at most three jobs: the shrink; a task a panel, for its product, expand and column-wise
// epilogue; and whatever needs whole rows.
class LinearLayers {
 public:
  explicit LinearLayers(Context& context);

  // Once a step, before the two below.
  void plan();
  void embed(const EmbedArgs& args);
  void run(LinearArgs args);

  size_t scratch_bytes() const { return lora_.scratch_bytes() + qkv_->values.bytes(); }
  void poison() const;

 private:
  void look_up(const EmbedArgs& args, int row) const;
  void add_up_ranks(const Rows& residual, int rows) const;
  void compute_panel(const LinearArgs& args, int panel, RowRange rows, float* sums) const;
  void compute_and_store(const LinearArgs& args, int panel, RowRange rows) const;
  void finish_rows(const LinearArgs& args, int rows);
  void add_extra_logits(const LinearArgs& args);

  Context& context_;
  Lora lora_;
  Variants variants_;
  Variants logit_variants_;
  std::unique_ptr<CpuRows> qkv_;
};

}  // namespace lorafleet::kernels::cpu
