// Packs a block format's codes into panels, and reads one output's weights back.
#include "kernels/blocks.h"
#include "kernels/cpu/linear/blocks.h"

namespace lorafleet::kernels::cpu {
namespace {

float term_at(const BlockCursor& group, bool of_offsets, int output) {
  const BlockScales type = group.format.blocks;
  const std::byte* from = (of_offsets ? group.offsets : group.scales) + output * size_of(type);
  if (type == BlockScales::kSteps)
    return static_cast<float>(std::to_integer<int8_t>(*from)) *
           group.units[(of_offsets ? kLineCols : 0) + output];
  float value = 0;
  convert(from, float_type_of(type), &value, DType::kFloat32, 1);
  return value;
}

}  // namespace

size_t block_panel_bytes(const WeightFormat& format, int inputs) {
  return kLineCols * row_bytes_of(format, inputs);
}

void pack_blocks(const TensorView& rows, const Panel& panel) {
  const WeightFormat& format = panel.groups->format;
  const int bits = bits_of(format.coding);
  QuantizedRow row(*rows.quantized);
  for (int output = 0; output < rows.rows; ++output) {
    row.read(rows.first_row + output);
    BlockCursor group(format, panel.data);
    for (int64_t first = rows.first_col; first < rows.first_col + rows.cols; first += format.group) {
      group.advance();
      const BlockTerms& terms = row.terms[first / format.group];
      const size_t place = output * size_of(format.blocks);
      store_term(format.blocks, row.scales[first / format.group], terms.scale_unit, group.scales + place);
      if (format.has_offsets)
        store_term(format.blocks, terms.offset, terms.offset_unit, group.offsets + place);
      if (group.units != nullptr) group.units[output] = terms.scale_unit;
      if (group.units != nullptr && format.has_offsets) group.units[kLineCols + output] = terms.offset_unit;
      for (int i = 0; i < format.group; ++i) {
        const uint32_t code = row.codes[first + i];
        uint32_t* word = group.codes + i * bits / kWordBits * kLineCols + output;
        const int bit = i * bits % kWordBits;
        *word |= code << bit;
        if (bit + bits > kWordBits) word[kLineCols] |= code >> (kWordBits - bit);
      }
    }
  }
}

void unpack_block_output(const Panel& panel, int output, float* to) {
  const WeightFormat& format = panel.groups->format;
  const int bits = bits_of(format.coding);
  for (BlockCursor group(format, panel.data); group.inputs_passed < panel.groups->ends.back();) {
    group.advance();
    const float scale = term_at(group, false, output);
    const float offset = format.has_offsets ? term_at(group, true, output) : 0;
    for (int i = 0; i < format.group; ++i) {
      const uint32_t* word = group.codes + i * bits / kWordBits * kLineCols + output;
      const int bit = i * bits % kWordBits;
      uint32_t code = *word >> bit;
      if (bit + bits > kWordBits) code |= word[kLineCols] << (kWordBits - bit);
      *to++ = scale * value_of(format.coding, code & ((1U << bits) - 1), zero_of(format)) - offset;
    }
  }
}

}  // namespace lorafleet::kernels::cpu
