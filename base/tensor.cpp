// Converts between number types in branch-free loops, which the compiler vectorizes.
#include "base/tensor.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <vector>

#include "base/error.h"

namespace lorafleet {
namespace {

constexpr uint32_t kMagnitude = 0x7fffffff;
constexpr uint32_t kInfinity = 0x7f800000;

// Each type widens to the bits of a float32, and narrows from them.
struct Float32 {
  using Bits = uint32_t;
  static uint32_t widen(Bits bits) { return bits; }
  static Bits narrow(uint32_t bits) { return bits; }
};

struct Bfloat16 {
  using Bits = uint16_t;
  static uint32_t widen(Bits bits) { return uint32_t{bits} << 16; }
  static Bits narrow(uint32_t bits) {
    const uint32_t rounded = bits + 0x7fff + ((bits >> 16) & 1);
    const uint32_t quiet_nan = bits | 0x400000;
    return ((bits & kMagnitude) > kInfinity ? quiet_nan : rounded) >> 16;
  }
};

struct Float16 {
  using Bits = uint16_t;
  static constexpr uint32_t kRebias = (127 - 15) << 23;

  static uint32_t widen(Bits bits) {
    const int32_t magnitude = bits & 0x7fff;
    const auto subnormal = std::bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
    const uint32_t normal = (magnitude << 13) + (magnitude >= 0x7c00 ? 2 * kRebias : kRebias);
    return (uint32_t{bits} & 0x8000) << 16 | (magnitude < 0x400 ? subnormal : normal);
  }

  static Bits narrow(uint32_t bits) {
    const uint32_t magnitude = bits & kMagnitude;
    // Floats near 0.5 are 2^-24 apart, as subnormal halves are, so the addition does the rounding.
    const uint32_t subnormal = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) & 0xffff;
    const uint32_t normal = (magnitude - kRebias + 0xfff + ((magnitude >> 13) & 1)) >> 13;
    const uint32_t number = magnitude < kRebias + (1 << 23) ? subnormal : std::min(normal, 0x7c00U);
    return ((bits >> 16) & 0x8000) | (magnitude > kInfinity ? 0x7e00 : number);
  }
};

template <class From, class To>
void convert_run(const std::byte* from, std::byte* to, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    typename From::Bits in;
    std::memcpy(&in, from + i * sizeof(in), sizeof(in));
    const typename To::Bits out = To::narrow(From::widen(in));
    std::memcpy(to + i * sizeof(out), &out, sizeof(out));
  }
}

template <class From>
void convert_from(const std::byte* from, std::byte* to, DType to_type, size_t count) {
  switch (to_type) {
    case DType::kFloat32:
      return convert_run<From, Float32>(from, to, count);
    case DType::kBfloat16:
      return convert_run<From, Bfloat16>(from, to, count);
    case DType::kFloat16:
      return convert_run<From, Float16>(from, to, count);
  }
}

template <size_t kBytes>
void gather(const std::byte* from, int64_t stride, std::byte* to, int64_t count) {
  for (int64_t i = 0; i < count; ++i) std::memcpy(to + i * kBytes, from + i * stride * kBytes, kBytes);
}

bool lies_within(Range range, int64_t size) {
  return range.begin >= 0 && range.size >= 0 && range.begin + range.size <= size;
}

void read_dequantized(const TensorView& view, int64_t row, void* to, DType to_type) {
  const QuantizedMatrix& matrix = *view.quantized;
  QuantizedRow own(matrix);
  own.read(view.first_row + row);
  // A rotation needs whole blocks of inputs, and the view may start or end inside one.
  const Range cols = matrix.input.rotation > 0 ? Range{0, matrix.in} : Range{view.first_col, view.cols};
  std::vector<float> values(matrix.in);
  for (int64_t input = cols.begin; input < cols.begin + cols.size; ++input) {
    const int group = matrix.group_of(input);
    values[input] = own.scales[group] * value_of(matrix.format.coding, own.codes[input], own.zeros[group]) -
                    own.terms[group].offset;
  }
  rotate_blocks(values, matrix.input.rotation);
  if (!matrix.input.smoothing.empty())
    std::ranges::transform(values, matrix.input.smoothing, values.begin(), std::multiplies());
  convert(values.data() + view.first_col, DType::kFloat32, to, to_type, view.cols);
}

}  // namespace

// Its exponent and mantissa, moved into a float16's, are 2^8 too small.
float fp8_value(uint8_t code) {
  return 256 * std::bit_cast<float>(Float16::widen((code & 0x80) << 8 | (code & 0x7f) << 7));
}

TensorView view_of(const QuantizedMatrix& matrix) {
  return {.rows = matrix.out, .cols = matrix.in, .quantized = &matrix};
}

std::string_view name_of(DType dtype) {
  constexpr std::array<std::string_view, 3> kNames = {"float32", "bfloat16", "float16"};
  return kNames.at(static_cast<size_t>(dtype));
}

void convert(const void* from, DType from_type, void* to, DType to_type, size_t count) {
  if (count == 0) return;
  if (from_type == to_type) {
    std::memcpy(to, from, count * size_of(to_type));
    return;
  }
  const auto* in = static_cast<const std::byte*>(from);
  auto* out = static_cast<std::byte*>(to);
  switch (from_type) {
    case DType::kFloat32:
      return convert_from<Float32>(in, out, to_type, count);
    case DType::kBfloat16:
      return convert_from<Bfloat16>(in, out, to_type, count);
    case DType::kFloat16:
      return convert_from<Float16>(in, out, to_type, count);
  }
}

TensorView TensorView::slice(Range row_range, Range col_range) const {
  invariant(lies_within(row_range, rows) && lies_within(col_range, cols), "a slice lies within its tensor");
  if (quantized != nullptr) {
    return {.rows = row_range.size,
            .cols = col_range.size,
            .quantized = quantized,
            .first_row = first_row + row_range.begin,
            .first_col = first_col + col_range.begin};
  }
  const int64_t first =
      (row_order != nullptr ? 0 : row_range.begin * row_stride) + col_range.begin * col_stride;
  TensorView part = {
      data + first * size_of(dtype), dtype, row_range.size, col_range.size, row_stride, col_stride};
  if (row_order != nullptr) part.row_order = row_order + row_range.begin;
  return part;
}

std::vector<float> TensorView::floats() const {
  std::vector<float> values(rows * cols);
  for (int64_t row = 0; row < rows; ++row) read_row(row, values.data() + row * cols, DType::kFloat32);
  return values;
}

TensorView TensorView::transposed() const {
  invariant(quantized == nullptr && row_order == nullptr, "only a plain matrix is transposed");
  return {data, dtype, cols, rows, col_stride, row_stride};
}

void TensorView::read_row(int64_t row, void* to, DType to_type) const {
  invariant(row >= 0 && row < rows, "a row lies within its tensor");
  if (quantized != nullptr) return read_dequantized(*this, row, to, to_type);
  const std::byte* from = data + (row_order != nullptr ? row_order[row] : row) * row_stride * size_of(dtype);
  if (col_stride == 1) return convert(from, dtype, to, to_type, cols);

  constexpr int64_t kChunk = 512;
  std::array<std::byte, kChunk * 4> chunk;
  const auto gather_chunk = size_of(dtype) == 4 ? gather<4> : gather<2>;
  for (int64_t col = 0; col < cols; col += kChunk) {
    const int64_t count = std::min(kChunk, cols - col);
    gather_chunk(from + col * col_stride * size_of(dtype), col_stride, chunk.data(), count);
    convert(chunk.data(), dtype, static_cast<std::byte*>(to) + col * size_of(to_type), to_type, count);
  }
}

bool same_values(const TensorView& a, const TensorView& b) {
  if (a.rows != b.rows || a.cols != b.cols) return false;
  std::vector<float> a_row(a.cols);
  std::vector<float> b_row(b.cols);
  for (int64_t row = 0; row < a.rows; ++row) {
    a.read_row(row, a_row.data(), DType::kFloat32);
    b.read_row(row, b_row.data(), DType::kFloat32);
    if (a_row != b_row) return false;
  }
  return true;
}

}  // namespace lorafleet
