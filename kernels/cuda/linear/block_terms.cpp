// Lays out and fills a block format's scales, offsets and high bits.
#include "kernels/cuda/linear/block_terms.h"

#include "kernels/blocks.h"
#include "kernels/cuda/linear/matrix_pack.h"

namespace lorafleet::kernels::cuda {

BlockLayout block_layout(const WeightFormat& format, int tiles, int chunks) {
  const int cols = chunks * kPackedCols;
  BlockLayout layout = {
      .type = format.blocks,
      .high_bits = bits_of(format.coding) - 4,
      .zero = zero_of(format),
      .group_shift = std::countr_zero(static_cast<unsigned>(format.group)),
      .unit_shift = std::countr_zero(static_cast<unsigned>(std::max(format.unit_inputs, 1))),
      .groups = divide_up(cols, format.group),
      .units = format.unit_inputs > 0 ? divide_up(cols, format.unit_inputs) : 0,
      .bytes = sizeof(BlockLayout)};
  std::ranges::copy(nibble_values_of(format), layout.nibble_values);
  const auto take = [&](size_t row_bytes) {
    return std::exchange(layout.bytes, layout.bytes + static_cast<int64_t>(row_bytes) * tiles * kPackedRows);
  };
  layout.high = take(cols / 8 * layout.high_bits);
  layout.scales = take(layout.groups * size_of(format.blocks));
  layout.scale_units = take(layout.units * sizeof(float));
  if (!format.has_offsets) return layout;
  layout.offsets = take(layout.groups * size_of(format.blocks));
  layout.offset_units = take(layout.units * sizeof(float));
  return layout;
}

void write_block_terms(const BlockLayout& layout, const QuantizedRow& row, int place, int64_t first_col,
                       int64_t cols, std::byte* to) {
  const int64_t tile = place / kPackedRows;
  const int64_t chunks = divide_up(static_cast<int>(cols), kPackedCols);
  const auto index_of = [&](int count, int64_t index) {
    return (tile * count + index) * kPackedRows + place % kPackedRows;
  };
  for (int64_t col = 0; col < cols; col += 1 << layout.group_shift) {
    const int64_t group = (first_col + col) >> layout.group_shift;
    const BlockTerms& terms = row.terms[group];
    const auto write = [&](float value, float unit, int64_t values_at, int64_t units_at) {
      store_term(layout.type, value, unit,
                 to + values_at + index_of(layout.groups, col >> layout.group_shift) * size_of(layout.type));
      if (layout.units > 0)
        std::memcpy(to + units_at + index_of(layout.units, col >> layout.unit_shift) * sizeof(float), &unit,
                    sizeof(float));
    };
    write(row.scales[group], terms.scale_unit, layout.scales, layout.scale_units);
    if (layout.offsets != 0) write(terms.offset, terms.offset_unit, layout.offsets, layout.offset_units);
  }
  for (int64_t col = 0; col < cols && layout.high_bits > 0; col += 8) {
    uint16_t bits = 0;
    for (int i = 0; i < 8; ++i) bits |= row.codes[first_col + col + i] >> 4 << i * layout.high_bits;
    const int64_t lane = (tile * chunks + col / kPackedCols) * 32 + place % 8 * 4 + col / 8 % 4;
    const int64_t eight = lane * 4 + col / kStepCols % kChunkSteps * 2 + place / 8 % 2;
    std::memcpy(to + layout.high + eight * layout.high_bits, &bits, layout.high_bits);
  }
}

}  // namespace lorafleet::kernels::cuda
