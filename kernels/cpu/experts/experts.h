// A layer's experts as two grouped products, over the step's (row, expert) pairs sorted by expert.
#pragma once

#include "kernels/cpu/linear/linear.h"

namespace lorafleet::kernels::cpu {

class ExpertLayers {
 public:
  // `layers` runs the routers, and must outlive this.
  ExpertLayers(Context& context, const LinearLayers& layers);

  void run(const ExpertsArgs& args);

  size_t scratch_bytes() const {
    return lora_.scratch_bytes() + outer_->values.bytes() + inner_->values.bytes() + input_.bytes();
  }
  void poison() const;

 private:
  // Up to kMaxTaskRows pairs of one expert.
  struct Block {
    int expert = 0;
    RowRange pairs;
  };

  void sort_pairs();
  void begin_product(int layer, const ExpertMatrix& matrix, const CpuRows& in);
  void compute_panel(const ExpertMatrix& matrix, const Block& block, int panel, float* sums) const;
  void run_gate_up(const ExpertsArgs& args);
  void run_down(const ExpertsArgs& args);
  void combine(const ExpertsArgs& args, int row) const;

  Context& context_;
  const LinearLayers& layers_;
  int active_;
  Lora lora_;
  std::unique_ptr<CpuRows> outer_;          // [pairs, hidden]: the experts' inputs, and later their outputs.
  std::unique_ptr<CpuRows> inner_;          // [pairs, intermediate]
  std::vector<int> pair_of_;                // [rows, active]
  std::vector<int> unsorted_;               // [pairs]: its inverse.
  std::vector<const Segment*> segment_of_;  // [pairs]
  std::vector<int> ends_;                   // [experts]: of each one's pairs.
  LayerInput input_;
  std::vector<Block> blocks_;
  std::vector<LoraRun> runs_;
};

}  // namespace lorafleet::kernels::cpu
