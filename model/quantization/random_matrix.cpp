// Row r is the run from its r-th value on, so no two rows are alike.
#include "model/quantization/random_matrix.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "model/quantization/rounding.h"
#include "model/quantization/storage.h"

namespace lorafleet::model {

RandomMatrix::RandomMatrix(WeightFormat weight_format, int64_t outputs, int64_t inputs, float amplitude,
                           uint64_t seed)
    : QuantizedMatrix(weight_format, outputs, inputs), values_(outputs + inputs) {
  std::mt19937_64 generator(seed);
  for (float& value : values_) value = amplitude * (static_cast<float>(generator() >> 40) * 0x1p-23F - 1);
  if (!format.quantized()) return;

  if (format.coding == Coding::kFp4) {
    scale_ = amplitude / 5;  // That gives the codes' values a uniform distribution's variance.
    codes_.resize(values_.size());
    for (uint8_t& code : codes_) code = generator() % kFp4Values.size();
    return;
  }
  const int middle = middle_of(format.coding);
  const bool is_fp8 = format.coding == Coding::kFp8;
  scale_ = amplitude / (is_fp8 ? kLargestFp8 : static_cast<float>(middle - 1));
  codes_.reserve(values_.size());
  for (const float value : values_) {
    const float code = amplitude == 0 ? 0 : value / scale_;
    codes_.push_back(is_fp8 ? fp8_code(code) : middle + std::lround(code));
  }
}

TensorView RandomMatrix::view() const {
  if (format.quantized()) return view_of(*this);
  return {.data = std::as_bytes(std::span(values_)).data(), .rows = out, .cols = in, .row_stride = 1};
}

void RandomMatrix::read(int64_t row, std::span<uint8_t> codes, std::span<float> scales,
                        std::span<uint8_t> zeros) const {
  std::copy_n(&codes_[row], in, codes.begin());
  std::ranges::fill(scales, scale_);
  std::ranges::fill(zeros, middle_of(format.coding));
}

}  // namespace lorafleet::model
