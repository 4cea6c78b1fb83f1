// The product of some rows with one panel of base weights.
#pragma once

#include "kernels/cpu/handles.h"

namespace lorafleet::kernels::cpu {

struct RowRange {
  int first = 0;
  int count = 0;
};

// sums [rows.count, 32] += in[rows] × the panel. Prefetches into the panel that follows it in memory.
void multiply_panel(const CpuRows& in, RowRange rows, const CpuMatrix& weight, int panel, float* sums);

// The instruction set that the kernels run with on this processor.
const char* instruction_set();

}  // namespace lorafleet::kernels::cpu
