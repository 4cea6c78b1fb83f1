// The values of codes, and the sizes of rows.
#include "base/quantized.h"

namespace lorafleet {

float value_of(Coding coding, uint8_t code, uint8_t zero) {
  static constexpr std::array<float, 16> kNf4Values = {
      -1,         -0.6961928F, -0.52507305F, -0.39491749F, -0.28444138F, -0.18477343F, -0.091050036F, 0,
      0.0795803F, 0.1609302F,  0.2461123F,   0.33791524F,  0.44070983F,  0.562617F,    0.72295684F,   1};
  static constexpr std::array<float, 8> kBnbTwelfths = {0, 0.0625F, 8, 12, 4, 6, 2, 3};
  static constexpr std::array<float, 16> kIq4Values = {-127, -104, -83, -65, -49, -35, -22, -10,
                                                       1,    13,   25,  38,  53,  69,  89,  113};
  switch (coding) {
    case Coding::kFp8:
      return fp8_value(code);
    case Coding::kFp4:
      return kFp4Values[code];
    case Coding::kNf4:
      return kNf4Values[code];
    case Coding::kBnbFp4:
      return kBnbTwelfths[code % 8] / (code < 8 ? 12.0F : -12.0F);
    case Coding::kIq4:
      return kIq4Values[code];
    default:
      return static_cast<float>(code - zero);
  }
}

std::array<float, 16> nibble_values_of(const WeightFormat& format) {
  std::array<float, 16> values = {};
  for (size_t code = 0; code < values.size(); ++code)
    values[code] = value_of(format.coding, code, zero_of(format));
  return values;
}

size_t row_bytes_of(const WeightFormat& format, int64_t inputs) {
  const auto count_of = [inputs](int size) { return static_cast<size_t>((inputs + size - 1) / size); };
  const size_t codes = (inputs * bits_of(format.coding) + 7) / 8;
  if (!format.in_blocks())
    return codes + (format.group == 0 ? 1 : count_of(format.group)) * (sizeof(float) + 1);
  const size_t units = format.unit_inputs == 0 ? 0 : count_of(format.unit_inputs) * sizeof(float);
  return codes + (format.has_offsets ? 2 : 1) * (count_of(format.group) * size_of(format.blocks) + units);
}

namespace {

// One stage of the transform, and those after it. With a constant `kHalf`, the compiler vectorizes the loops.
template <int kHalf>
void rotate_from(std::span<float> values, int block) {
  if (kHalf >= block) return;
  for (size_t first = 0; first < values.size(); first += size_t{2} * kHalf) {
    float* low = &values[first];
    for (int i = 0; i < kHalf; ++i) {
      const float sum = low[i] + low[i + kHalf];
      low[i + kHalf] = low[i] - low[i + kHalf];
      low[i] = sum;
    }
  }
  if constexpr (2 * kHalf < kMostRotation) rotate_from<2 * kHalf>(values, block);
}

}  // namespace

void rotate_blocks(std::span<float> values, int block) { rotate_from<1>(values, block); }

}  // namespace lorafleet
