// A quantized matrix in host memory, however its checkpoint packs it.
#pragma once

#include <array>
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

float fp8_value(uint8_t code);

}  // namespace lorafleet
