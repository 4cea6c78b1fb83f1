// Quantized panels: their order in memory, and the product of some rows with one.
//
// A panel is its groups, one after another. A group is a GroupHeader and then its codes. An FP8 input is 32
// bytes. Other inputs share lines of 32 words, one an output: 4 or 8 inputs a line, the first in the lowest
// bits.
#pragma once

#include "kernels/cpu/linear/blocks.h"

namespace lorafleet::kernels::cpu {

struct GroupHeader {
  std::array<float, kLineCols> scales;
  std::array<uint8_t, kLineCols> zeros;
};

constexpr size_t code_bytes(Coding coding, size_t inputs) { return inputs * kLineCols * bits_of(coding) / 8; }

inline size_t panel_bytes(Coding coding, const InputGroups& groups) {
  if (groups.format.in_blocks()) return block_panel_bytes(groups.format, groups.ends.back());
  return groups.ends.size() * sizeof(GroupHeader) + code_bytes(coding, groups.inputs.size());
}

// Those of a quantized view's columns.
InputGroups group_inputs(const TensorView& part);
// `rows` are the panel's outputs. Its data start as zeros.
void pack_quantized(const TensorView& rows, const Panel& panel);
// Writes the weights to `to` [inputs, 32].
void unpack_quantized(const Panel& panel, float* to);
// Writes one output's weights to `to` [inputs].
void unpack_quantized_output(const Panel& panel, int output, float* to);

// sums [in.count, 32] += in × the panel.
void multiply_quantized(const InputRows& in, const Panel& panel, float* sums);
// The panel's inputs must be in order.
void multiply_quantized(const PairedRows& in, const Panel& panel, float* sums);

}  // namespace lorafleet::kernels::cpu
