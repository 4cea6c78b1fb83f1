// Sorts a quantized matrix's inputs by group, and packs its codes into panels.
#include <algorithm>
#include <cstring>
#include <numeric>
#include <ranges>

#include "kernels/blocks.h"
#include "kernels/cpu/linear/quantized.h"

namespace lorafleet::kernels::cpu {
namespace {

// Where a code lies among its group's. `place` counts within the group.
struct CodePlace {
  size_t byte;
  int shift;
};

CodePlace code_place(Coding coding, int place, int output) {
  if (coding == Coding::kFp8) return {static_cast<size_t>(place * kLineCols + output), 0};
  const int bit = place * bits_of(coding);
  return {(bit / 32 * kLineCols + output) * sizeof(uint32_t) + bit % 32 / 8, bit % 8};
}

void put_code(Coding coding, std::byte* codes, int place, int output, uint8_t code) {
  const auto [byte, shift] = code_place(coding, place, output);
  codes[byte] |= std::byte{code} << shift;
}

// Writes the weights of `outputs` outputs, from `first` on, to `to` [inputs, outputs].
void unpack_outputs(const Panel& panel, int first, int outputs, float* to) {
  const std::vector<int>& inputs = panel.groups->inputs;
  const std::byte* next = panel.data;
  int begin = 0;
  for (const int end : panel.groups->ends) {
    const auto& header = *reinterpret_cast<const GroupHeader*>(next);
    next += sizeof(GroupHeader);
    for (int place = begin; place < end && (place == begin || inputs[place] != 0); ++place) {
      for (int output = first; output < first + outputs; ++output) {
        const auto [byte, shift] = code_place(panel.coding, place - begin, output);
        const int code = static_cast<int>(next[byte] >> shift) & ((1 << bits_of(panel.coding)) - 1);
        to[inputs[place] * outputs + output - first] =
            header.scales[output] * value_of(panel.coding, code, header.zeros[output]);
      }
    }
    next += code_bytes(panel.coding, end - begin);
    begin = end;
  }
}

}  // namespace

InputGroups group_inputs(const TensorView& part) {
  std::vector<int> group_of(part.cols);
  for (int input = 0; input < part.cols; ++input)
    group_of[input] = part.quantized->group_of(part.first_col + input);
  std::vector<int> sorted(part.cols);
  std::iota(sorted.begin(), sorted.end(), 0);
  std::ranges::stable_sort(sorted, {}, [&](int input) { return group_of[input]; });

  InputGroups groups;
  if (part.quantized->format.in_blocks()) {
    groups.format = block_format_of(part);
    groups.nibble_values = nibble_values_of(groups.format);
  }
  for (size_t i = 0; i < sorted.size(); ++i) {
    groups.inputs.push_back(sorted[i]);
    if (i + 1 < sorted.size() && group_of[sorted[i + 1]] == group_of[sorted[i]]) continue;
    groups.ends.push_back(round_up(static_cast<int>(groups.inputs.size()), InputGroups::kInputsAtOnce));
    groups.inputs.resize(groups.ends.back());
  }
  groups.in_order =
      std::ranges::equal(std::span(groups.inputs).first(part.cols), std::views::iota(int64_t{0}, part.cols));
  return groups;
}

void pack_quantized(const TensorView& rows, const Panel& panel) {
  if (panel.groups->format.in_blocks()) return pack_blocks(rows, panel);
  const QuantizedMatrix& matrix = *rows.quantized;
  const std::vector<int>& inputs = panel.groups->inputs;
  std::vector<uint8_t> codes(matrix.in);
  std::vector<float> scales(matrix.groups());
  std::vector<uint8_t> zeros(matrix.groups());
  for (int output = 0; output < rows.rows; ++output) {
    matrix.read(rows.first_row + output, codes, scales, zeros);
    std::byte* next = panel.data;
    int begin = 0;
    for (const int end : panel.groups->ends) {
      const int group = matrix.group_of(rows.first_col + inputs[begin]);
      auto& header = *reinterpret_cast<GroupHeader*>(next);
      header.scales[output] = scales[group];
      header.zeros[output] = zeros[group];
      next += sizeof(GroupHeader);
      for (int place = begin; place < end; ++place) {
        // A group's inputs ascend, so input 0 is padding anywhere but at the start.
        const bool is_padding = place > begin && inputs[place] == 0;
        put_code(panel.coding, next, place - begin, output,
                 is_padding ? zeros[group] : codes[rows.first_col + inputs[place]]);
      }
      next += code_bytes(panel.coding, end - begin);
      begin = end;
    }
  }
}

void unpack_quantized(const Panel& panel, float* to) {
  panel.groups->format.in_blocks() ? unpack_blocks(panel, to) : unpack_outputs(panel, 0, kLineCols, to);
}

void unpack_quantized_output(const Panel& panel, int output, float* to) {
  panel.groups->format.in_blocks() ? unpack_block_output(panel, output, to)
                                   : unpack_outputs(panel, output, 1, to);
}

}  // namespace lorafleet::kernels::cpu
