// Linear layers with their adapters and epilogues, and the embedding.
#pragma once

#include "kernels/cpu/context.h"
#include "kernels/cpu/experts/routing.h"
#include "kernels/cpu/linear/epilogue.h"
#include "kernels/cpu/linear/layer_input.h"
#include "kernels/cpu/lora/extras.h"
#include "kernels/cpu/lora/lora.h"

namespace lorafleet::kernels::cpu {

std::unique_ptr<CpuRows> allocate_rows(int capacity, int cols);

// A layer is at most four jobs: converting its input; the shrink; a task a panel, for its product, expand and
// column-wise epilogue; and whatever needs whole rows.
class LinearLayers {
 public:
  explicit LinearLayers(Context& context);

  // Once a step, before the two below.
  void plan();
  void embed(const EmbedArgs& args);
  void run(LinearArgs args);
  // Ends AddAndNorm, once each rank's share lies in its residual.
  void add_up_and_norm(const AddAndNorm& add, const CpuRows& out) const;

  // Sums the step's rows over the ranks, if there are several.
  void add_up_ranks(const Rows& rows) const;
  const Extras& extras() const { return extras_; }
  const Routes& routes() const { return routes_; }  // As the last router left them.
  size_t scratch_bytes() const {
    return lora_.scratch_bytes() + whole_rows_->values.bytes() + input_.bytes();
  }
  void poison() const;

 private:
  void look_up(const EmbedArgs& args, int row) const;
  void store_heads(const LinearArgs& args, const StoreKv& kv);
  void compute_panel(const LinearArgs& args, int panel, RowRange rows, float* sums) const;
  void compute_and_store(const LinearArgs& args, int panel, RowRange rows) const;
  void finish_rows(const LinearArgs& args, int rows);
  void add_extra_logits(const LinearArgs& args);

  Context& context_;
  Lora lora_;
  Extras extras_;
  Extras logit_extras_;
  std::vector<LoraRun> runs_;
  std::vector<LoraRun> logit_runs_;
  std::unique_ptr<CpuRows> whole_rows_;  // For the epilogues that need all of a row's outputs at once.
  std::vector<MeanSquares> spanned_;     // [max_rows]
  LayerInput input_;
  Routes routes_;
};

}  // namespace lorafleet::kernels::cpu
