// The loops have no branches and compare integers, so that the compiler can vectorize them.
#include "model/quantization/rounding.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <limits>
#include <vector>

#include "base/json.h"
#include "base/threads/parallel.h"

namespace lorafleet::model {
namespace {

constexpr int32_t kMagnitudeBits = 0x7fffffff;
constexpr float kLeastScale = std::numeric_limits<float>::min();  // For a group of zeros.

struct Extremes {
  float above = 0;  // The largest magnitudes on each side of 0. NaN is larger than any.
  float below = 0;
};

// The bits of magnitudes are in the order of their values.
Extremes extremes_of(std::span<const float> values) {
  int32_t above = 0;
  int32_t below = 0;
  for (const float value : values) {
    const auto bits = std::bit_cast<int32_t>(value);
    above = std::max(above, bits);
    below = std::max(below, bits ^ ~kMagnitudeBits);
  }
  return {std::bit_cast<float>(above), std::bit_cast<float>(below)};
}

// A float of this size has no bits below 1, so the sum is rounded to a whole number.
int32_t nearest(float value) {
  constexpr float kShift = 0x1.8p23F;
  return std::bit_cast<int32_t>(value + kShift) - std::bit_cast<int32_t>(kShift);
}

void round_group(Coding coding, std::span<const float> values, uint8_t* codes, float& scale_out,
                 uint8_t& zero_out) {
  const auto [above, below] = extremes_of(values);
  const float step = coding == Coding::kInt4
                         ? (above + below) / 15
                         : std::max(above, below) / (coding == Coding::kFp8 ? kLargestFp8 : kLargestInt8);
  const float scale = std::max(step, kLeastScale);
  scale_out = scale;
  if (coding == Coding::kFp8) {
    zero_out = 0;
    for (size_t i = 0; i < values.size(); ++i) codes[i] = fp8_code(values[i] / scale);
    return;
  }
  const int32_t last = coding == Coding::kInt4 ? 15 : 255;
  const int32_t zero = coding == Coding::kInt4 ? nearest(below / scale) : 128;
  zero_out = zero;
  for (size_t i = 0; i < values.size(); ++i)
    codes[i] = std::min(std::max(nearest(values[i] / scale) + zero, 0), last);
}

}  // namespace

TensorView unrounded(const TensorView& weights) {
  const auto* rounded = dynamic_cast<const RoundedMatrix*>(weights.quantized);
  return rounded != nullptr ? rounded->weights() : weights;
}

void RoundedMatrix::read(int64_t row, std::span<uint8_t> codes, std::span<float> scales,
                         std::span<uint8_t> zeros) const {
  std::vector<float> values(in);
  weights_.read_row(row, values.data(), DType::kFloat32);
  const int64_t size = format.group == 0 ? in : format.group;
  for (int64_t first = 0, group = 0; first < in; first += size, ++group) {
    round_group(format.coding, std::span(values).subspan(first, std::min(size, in - first)), &codes[first],
                scales[group], zeros[group]);
  }
}

void RoundedMatrix::check_values() const {
  parallel_for(out, threads_for(out * in), [&](int64_t row) {
    std::vector<float> values(in);
    weights_.read_row(row, values.data(), DType::kFloat32);
    const auto [above, below] = extremes_of(values);
    if (!(above + below <= std::numeric_limits<float>::max()))
      throw InputError(fmt::format("{} cannot be quantized: a weight is NaN or infinite", in_quotes(name_)));
  });
}

}  // namespace lorafleet::model
