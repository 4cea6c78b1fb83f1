// A quantized matrix in host memory, however its checkpoint packs it.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <span>
#include <vector>

namespace lorafleet {

// What a weight's code means. An integer's is unsigned, and its zero point is a code too.
enum class Coding : uint8_t {
  kFloat,  // Not quantized.
  kFp8,    // weight = scale × the code read as float8_e4m3fn. No code is NaN.
  kInt8,   // weight = scale × (code - zero)
  kInt4,   // The same.
  kFp4,    // weight = scale × kFp4Values[code]
  // The rest come only in block formats.
  kInt5,    // In groups of 32.
  kInt6,    // In groups of 16.
  kNf4,     // These three have tables, as kFp4 has. This is bitsandbytes' NormalFloat,
  kBnbFp4,  // this its 4-bit float,
  kIq4,     // and this GGUF's IQ4.
};

inline constexpr std::array<float, 16> kFp4Values = {0, 0.5F,  1,  1.5F,  2,  3,  4,  6,
                                                     0, -0.5F, -1, -1.5F, -2, -3, -4, -6};

constexpr int bits_of(Coding coding) {
  if (coding == Coding::kInt5 || coding == Coding::kInt6) return coding == Coding::kInt5 ? 5 : 6;
  return coding == Coding::kFloat || coding == Coding::kFp8 || coding == Coding::kInt8 ? 8 : 4;
}

// The zero point of symmetric integers, and 0 for other codings.
constexpr uint8_t middle_of(Coding coding) {
  const bool is_integer = coding == Coding::kInt4 || coding == Coding::kInt5 || coding == Coding::kInt6 ||
                          coding == Coding::kInt8;
  return is_integer ? 1 << (bits_of(coding) - 1) : 0;
}

// A block format has codes of 4 to 6 bits in small groups, so back ends keep its scales as compact as its
// files do. A group's size is a power of two, up to kMaxBlockInputs.
enum class BlockScales : uint8_t {
  kNone,  // It is no block format.
  kFloat32,
  kFloat16,
  kBfloat16,
  kSteps,  // A signed byte times a float32 unit.
};
inline constexpr int kMaxBlockInputs = 128;

constexpr size_t size_of(BlockScales type) {
  return type == BlockScales::kSteps ? 1 : type == BlockScales::kFloat32 ? 4 : 2;
}

struct WeightFormat {
  Coding coding = Coding::kFloat;
  int group = 0;  // So many inputs of a row share a scale; the last group may have fewer. 0 for all of them.
  BlockScales blocks = BlockScales::kNone;
  bool has_offsets = false;  // A block format's: each group has a number that is subtracted from its weights.
  int unit_inputs = 0;       // With BlockScales::kSteps, so many inputs share their units. A power of two.

  bool quantized() const { return coding != Coding::kFloat; }
  bool in_blocks() const { return blocks != BlockScales::kNone; }
  bool operator==(const WeightFormat&) const = default;
};

// The one zero point of a block format.
constexpr uint8_t zero_of(const WeightFormat& format) {
  return format.has_offsets ? 0 : middle_of(format.coding);
}

// What --quantize-activations rounds the inputs of such weights to; kFloat if it leaves them.
inline Coding input_coding_for(const WeightFormat& weights) {
  if (weights.in_blocks() || weights.coding == Coding::kFp4) return Coding::kFloat;
  return weights.coding == Coding::kInt4 ? Coding::kInt8 : weights.coding;
}

// A weight but for its scale and offset.
float value_of(Coding coding, uint8_t code, uint8_t zero);
std::array<float, 16> nibble_values_of(const WeightFormat& format);
// What a back end holds of one row.
size_t row_bytes_of(const WeightFormat& format, int64_t inputs);

struct BlockTerms {
  float offset = 0;
  float scale_unit = 0;
  float offset_unit = 0;
};

inline constexpr int kMostRotation = 256;

// Multiplies each block of `values` by Sylvester's Hadamard matrix, whose entries are 1 and -1.
// `block` is a power of two up to kMostRotation that divides their number, or 0 to leave them as they are.
void rotate_blocks(std::span<float> values, int block);

// What a checkpoint says of a layer's input x. The codes multiply (x + shifts) × smoothing, rotated.
struct InputTerms {
  std::vector<float> shifts;  // Both are [in], or empty.
  std::vector<float> smoothing;
  int rotation = 0;  // The block for rotate_blocks.
  float scale = 0;   // The step that --quantize-activations rounds to; 0 to fit each row.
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
  // For each group, if the format has offsets or units.
  virtual void read_terms(int64_t /*row*/, std::span<BlockTerms> /*terms*/) const {}

  const WeightFormat format;
  const int64_t out;
  const int64_t in;
  InputTerms input;
};

// Room for all of one row.
class QuantizedRow {
 public:
  explicit QuantizedRow(const QuantizedMatrix& matrix)
      : codes(matrix.in),
        scales(matrix.groups()),
        zeros(matrix.groups()),
        terms(matrix.groups()),
        matrix_(matrix) {}

  void read(int64_t row) {
    matrix_.read(row, codes, scales, zeros);
    matrix_.read_terms(row, terms);
  }

  std::vector<uint8_t> codes;
  std::vector<float> scales;
  std::vector<uint8_t> zeros;
  std::vector<BlockTerms> terms;

 private:
  const QuantizedMatrix& matrix_;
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
