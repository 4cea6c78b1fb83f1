// Causal attention over paged keys and values.
#pragma once

#include <vector>

#include "kernels/cpu/context.h"
#include "kernels/cpu/linear/gemm.h"

namespace lorafleet::kernels::cpu {

struct Heads {
  int first = 0;
  int count = 0;
};

// A task is some rows of one run with all the query heads of one KV head, which share each read of a key.
// With latent attention a key is a whole position of the cache, queries are as wide, and a value is its
// latent.
class Attention {
 public:
  // For the layers with such heads.
  Attention(Context& context, model::HeadShape heads);

  // Once a step.
  void plan();
  void run(const AttentionArgs& args);

  size_t scratch_bytes() const { return scratch_.bytes(); }
  void poison() const { scratch_.poison(); }

 private:
  Context& context_;
  int group_;  // The query heads of a task.
  int rows_per_task_;
  size_t floats_per_thread_;
  MappedArray<float> scratch_;
  std::vector<RowRange> row_blocks_;  // Reserved for the largest step.
};

}  // namespace lorafleet::kernels::cpu
