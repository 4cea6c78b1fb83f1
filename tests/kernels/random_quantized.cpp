// Every code occurs, FP8's subnormal ones too, and neighbouring groups have very different scales.
#include "tests/kernels/random_quantized.h"

#include <algorithm>
#include <cmath>

#include "kernels/random.h"

namespace lorafleet::kernels {
namespace {

double value_of_fp4(int code) {
  const int exponent = code / 2 % 4;
  return (code < 8 ? 1 : -1) * (exponent == 0 ? 0.5 * (code % 2) : std::ldexp(2 + code % 2, exponent - 2));
}

double value_of_fp8(int code) {
  const int exponent = code >> 3 & 15;
  const double size = exponent == 0 ? std::ldexp(code & 7, -9) : std::ldexp(8 + (code & 7), exponent - 10);
  return code >= 128 ? -size : size;
}

}  // namespace

RandomQuantized::RandomQuantized(const PartFormat& part, int rows, int cols, uint64_t seed)
    : QuantizedMatrix(part.format, rows * part.tp_ranks, cols * part.tp_ranks),
      rows_(rows),
      cols_(cols),
      key_(scramble(seed)) {
  for (int input = 0; input < in; ++input) groups_of_inputs_.push_back(QuantizedMatrix::group_of(input));
  for (int input = 1; part.act_order && input < in; ++input)
    std::swap(groups_of_inputs_[input], groups_of_inputs_[scramble(~key_ + input) % (input + 1)]);
}

void RandomQuantized::read(int64_t row, std::span<uint8_t> codes, std::span<float> scales,
                           std::span<uint8_t> zeros) const {
  const bool fp8 = format.coding == Coding::kFp8;
  const int count = 1 << bits_of(format.coding);
  uint64_t next = scramble(key_ + row);
  for (uint8_t& code : codes) {
    code = scramble(next++) % count;
    if (fp8 && code % 128 == 127) code -= 127;
  }
  const float deviation = fp8 ? 100 : 0.4F * static_cast<float>(count);
  for (int group = 0; group < groups(); ++group) {
    scales[group] =
        (0.25F + 1.5F * draw_uniform(next++, 0)) / deviation / std::sqrt(static_cast<float>(cols_));
    zeros[group] = fp8 || format.coding == Coding::kFp4 ? 0 : scramble(next++) % count;
  }
}

TensorView RandomQuantized::part() const {
  return view_of(*this).slice({out - rows_, rows_}, {in - cols_, cols_});
}

Grid RandomQuantized::part_weights() const {
  Grid weights(rows_, cols_);
  std::vector<uint8_t> codes(in);
  std::vector<float> scales(groups());
  std::vector<uint8_t> zeros(groups());
  for (int row = 0; row < rows_; ++row) {
    read(out - rows_ + row, codes, scales, zeros);
    for (int col = 0; col < cols_; ++col) {
      const int code = codes[in - cols_ + col];
      const int group = group_of(in - cols_ + col);
      weights.row(row)[col] = scales[group] * (format.coding == Coding::kFp8   ? value_of_fp8(code)
                                               : format.coding == Coding::kFp4 ? value_of_fp4(code)
                                                                               : code - zeros[group]);
    }
  }
  return weights;
}

}  // namespace lorafleet::kernels
