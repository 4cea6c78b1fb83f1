// Products whose inputs are rounded to bfloat16, for processors that multiply two such numbers in the time of
// one float32. The sums are float32, and their bits do not depend on the blocking.
#pragma once

#include "kernels/cpu/linear/gemm.h"

namespace lorafleet::kernels::cpu {

// Only if this holds may the rest be used.
bool has_fast_narrow_products();

class NarrowRows {
 public:
  NarrowRows(int capacity, int most_cols);

  // Threads may take different rows of one `from` at once.
  void take(const CpuRows& from, int row) const;
  // As multiply_panel, for a panel of bfloat16 with an even number of inputs, as many as the rows taken had.
  void multiply(RowRange rows, int inputs, const Panel& panel, float* sums) const;

  size_t bytes() const { return values_.bytes(); }

 private:
  MappedArray<uint32_t> values_;  // A word is a pair of neighbours.
};

}  // namespace lorafleet::kernels::cpu
