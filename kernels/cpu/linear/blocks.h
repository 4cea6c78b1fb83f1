// Panels in a block format: their order in memory, and the product of some rows with one.
//
// A panel is its groups, one after another. Each item of a group is a line with an entry for each output:
//   the units of the scales and of the offsets, if the group starts a unit; the scales; the offsets;
//   words with its codes end to end, from the lowest bit on. A code of 5 or 6 bits may go on in the next
//   word.
#pragma once

#include "kernels/cpu/linear/gemm.h"

namespace lorafleet::kernels::cpu {

inline constexpr int kWordBits = 32;
inline constexpr size_t kWordLineBytes = kLineCols * sizeof(uint32_t);

// Walks over a panel's groups.
struct BlockCursor {
  BlockCursor(const WeightFormat& block_format, std::byte* panel)
      : format(block_format), code_words(format.group * bits_of(format.coding) / kWordBits), end(panel) {}

  // Call it before the first group too.
  __attribute__((always_inline)) void advance() {
    const size_t terms = format.has_offsets ? 2 : 1;
    if (format.unit_inputs > 0 && (inputs_passed & (format.unit_inputs - 1)) == 0) {
      units = reinterpret_cast<float*>(end);
      end += terms * kWordLineBytes;
    }
    scales = end;
    offsets = scales + kLineCols * size_of(format.blocks);
    codes = reinterpret_cast<uint32_t*>(scales + terms * kLineCols * size_of(format.blocks));
    end = reinterpret_cast<std::byte*>(codes + code_words * kLineCols);
    inputs_passed += format.group;
  }

  WeightFormat format;
  size_t code_words;  // Of one output in a group.
  std::byte* end;
  int inputs_passed = 0;
  float* units = nullptr;
  std::byte* scales = nullptr;
  std::byte* offsets = nullptr;
  uint32_t* codes = nullptr;
};

size_t block_panel_bytes(const WeightFormat& format, int inputs);
// These three are as their namesakes in quantized.h.
void pack_blocks(const TensorView& rows, const Panel& panel);
void unpack_blocks(const Panel& panel, float* to);
void unpack_block_output(const Panel& panel, int output, float* to);

// sums [in.count, 32] += in × the panel. For pairs, the weights are rounded to bfloat16.
void multiply_blocks(const InputRows& in, const Panel& panel, float* sums);
void multiply_blocks(const PairedRows& in, const Panel& panel, float* sums);

}  // namespace lorafleet::kernels::cpu
