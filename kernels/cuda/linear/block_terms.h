// What a part in a block format holds besides the low four bits of its codes.
#pragma once

#include "base/quantized.h"

namespace lorafleet::kernels::cuda {

// It lies at PackedPart::scales, and its arrays follow it. Their places are in bytes from its own start.
struct alignas(16) BlockLayout {
  float nibble_values[16];
  BlockScales type;
  int high_bits;
  int zero;
  int group_shift;
  int unit_shift;
  int groups;  // Of a row, as is the next.
  int units;
  int64_t high;          // [tile][chunk][lane][step][half], with `high_bits` bytes for eight codes.
  int64_t scales;        // [tile][group][row]
  int64_t offsets;       // The same; or 0.
  int64_t scale_units;   // [tile][unit][row] of floats, for BlockScales::kSteps.
  int64_t offset_units;  // The same.
  int64_t bytes;
};

BlockLayout block_layout(const WeightFormat& format, int tiles, int chunks);
// `row` has been read, and is row `place` of a part whose inputs are [first_col, first_col + cols).
void write_block_terms(const BlockLayout& layout, const QuantizedRow& row, int place, int64_t first_col,
                       int64_t cols, std::byte* to);

}  // namespace lorafleet::kernels::cuda
