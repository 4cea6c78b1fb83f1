// Gated delta nets, with their state in the pool.
#pragma once

#include <vector>

#include "kernels/cpu/context.h"
#include "kernels/cpu/linear/gemm.h"

namespace lorafleet::kernels::cpu {

// A task is one key head of one run.
class DeltaNets {
 public:
  explicit DeltaNets(Context& context);

  void run(const DeltaNetArgs& args);
  size_t scratch_bytes() const { return scratch_.bytes(); }
  void poison() const { scratch_.poison(); }

 private:
  Context& context_;
  size_t floats_per_thread_;
  MappedArray<float> scratch_;
  std::vector<RowRange> runs_;
};

}  // namespace lorafleet::kernels::cpu
