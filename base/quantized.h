// A quantized matrix in host memory, however its checkpoint packs it.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <span>

namespace lorafleet {

// What a weight's code means. An integer's is unsigned, and its zero point is a code too.
enum class Coding : uint8_t {
  kFloat,  // Not quantized.
  kFp8,    // weight = scale × the code read as float8_e4m3fn. No code is NaN.
  kInt8,   // weight = scale × (code - zero)
  kInt4,   // The same.
  kFp4,    // weight = scale × kFp4Values[code]
};

inline constexpr std::array<float, 16> kFp4Values = {0, 0.5F,  1,  1.5F,  2,  3,  4,  6,
                                                     0, -0.5F, -1, -1.5F, -2, -3, -4, -6};

constexpr int bits_of(Coding coding) { return coding == Coding::kInt4 || coding == Coding::kFp4 ? 4 : 8; }

// What --quantize-activations rounds the inputs of such weights to; kFloat if it leaves them.
constexpr Coding input_coding_for(Coding weights) {
  if (weights == Coding::kInt4) return Coding::kInt8;
  return weights == Coding::kFp4 ? Coding::kFloat : weights;
}

struct WeightFormat {
  Coding coding = Coding::kFloat;
  int group = 0;  // So many inputs of a row share a scale; the last group may have fewer. 0 for all of them.

  bool quantized() const { return coding != Coding::kFloat; }
  bool operator==(const WeightFormat&) const = default;
};

// W [out, in]. Any thread may read it.
class QuantizedMatrix {
 public:
  QuantizedMatrix(WeightFormat weight_format, int64_t outputs, int64_t inputs)
      : format(weight_format), out(outputs), in(inputs) {}
  QuantizedMatrix(const QuantizedMatrix&) = delete;
  QuantizedMatrix& operator=(const QuantizedMatrix&) = delete;
  virtual ~QuantizedMatrix() = default;

  int groups() const {
    return format.group == 0 ? 1 : static_cast<int>((in + format.group - 1) / format.group);
  }
  // With act-order, a group's inputs are not neighbours.
  virtual int group_of(int64_t input) const {
    return format.group == 0 ? 0 : static_cast<int>(input / format.group);
  }
  // One whole row: a byte for each of its `in` codes, and a scale and a zero point (0 for FP8 and FP4) a
  // group.
  virtual void read(int64_t row, std::span<uint8_t> codes, std::span<float> scales,
                    std::span<uint8_t> zeros) const = 0;

  const WeightFormat format;
  const int64_t out;
  const int64_t in;
};

inline constexpr float kLargestFp8 = 448;
inline constexpr float kLargestInt8 = 127;

float fp8_value(uint8_t code);

// To the nearest, and of two to the even one. It has no branches, so that the compiler can vectorize its
// callers.
inline uint8_t fp8_code(float value) {
  const auto bits = std::bit_cast<int32_t>(value);
  const int32_t magnitude = std::min(bits & INT32_MAX, std::bit_cast<int32_t>(kLargestFp8));
  // Three of the 23 bits of the mantissa stay, and the exponent's bias goes from 127 to 7.
  const int32_t normal = ((magnitude + 0x7ffff + (magnitude >> 20 & 1)) >> 20) - (120 << 3);
  // A float of this size has no bits below 2^-9, so the sum's last bits are the code.
  const auto subnormal = std::bit_cast<int32_t>(std::bit_cast<float>(magnitude) + 0x1p14F) & 0xf;
  return (bits >> 24 & 0x80) | (magnitude < std::bit_cast<int32_t>(0x1p-6F) ? subnormal : normal);
}

}  // namespace lorafleet
