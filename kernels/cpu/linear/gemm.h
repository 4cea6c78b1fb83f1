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

struct InputRows {
  const float* first = nullptr;
  size_t stride = 0;
  int count = 0;
};

inline InputRows rows_of(const CpuRows& in, RowRange rows, int first_col = 0) {
  return {in.row(rows.first) + first_col, in.stride, rows.count};
}

// sums [in.count, 32] += in × the panel. Prefetches into the panel that follows it in memory.
void multiply_panel(const InputRows& in, const CpuMatrix& weight, const Panel& panel, float* sums);

// The instruction set that the kernels run with on this processor.
const char* instruction_set();

}  // namespace lorafleet::kernels::cpu
