// The product of some rows with one panel of base weights.
#pragma once

#include "kernels/cpu/handles.h"

namespace lorafleet::kernels::cpu {

struct RowRange {
  int first = 0;
  int count = 0;
};

// A thread keeps this many rows of the input in cache while it walks over the panels.
inline constexpr int kMaxTaskRows = 96;
using PanelSums = std::array<float, size_t{kMaxTaskRows} * kLineCols>;

template <class Factor>
struct FactorRows {
  const Factor* first = nullptr;
  size_t stride = 0;
  int count = 0;
};

using InputRows = FactorRows<float>;
using PairedRows = FactorRows<Pair>;

// A stride for rows of 32-bit words. An odd number of cache lines keeps them out of each other's cache sets.
inline size_t odd_lines(int words) { return static_cast<size_t>(ceil_div(words, kHalfLine) | 1) * kHalfLine; }

inline InputRows rows_of(const CpuRows& in, RowRange rows, int first_col = 0) {
  return {in.row(rows.first) + first_col, in.stride, rows.count};
}

// sums [in.count, 32] += in × the panel. Prefetches into the panel that follows it in memory.
void multiply_panel(const InputRows& in, const CpuMatrix& weight, const Panel& panel, float* sums);
// The same for a paired matrix. If the panel is quantized, its inputs must be in order.
void multiply_panel(const PairedRows& in, const CpuMatrix& weight, const Panel& panel, float* sums);

// The products take so many rows at a time, so a task should have a multiple.
int rows_per_block();

// Rounds whole lines to bfloat16. Only for Context::paired.
void round_lines_to_pairs(const float* from, size_t count, Pair* to);

}  // namespace lorafleet::kernels::cpu
