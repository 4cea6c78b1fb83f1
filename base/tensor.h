// Number types, and a view of a matrix in host memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "base/quantized.h"

namespace lorafleet {

enum class DType : uint8_t { kFloat32, kBfloat16, kFloat16 };

constexpr size_t size_of(DType dtype) { return dtype == DType::kFloat32 ? 4 : 2; }
// Of any but BlockScales::kSteps.
constexpr DType float_type_of(BlockScales type) {
  return type == BlockScales::kFloat16    ? DType::kFloat16
         : type == BlockScales::kBfloat16 ? DType::kBfloat16
                                          : DType::kFloat32;
}
std::string_view name_of(DType dtype);  // "float32", "bfloat16", "float16"

// Converts `count` elements, rounding to nearest even. Neither side need be aligned.
void convert(const void* from, DType from_type, void* to, DType to_type, size_t count);

struct Range {
  int64_t begin = 0;
  int64_t size = 0;
  bool operator==(const Range&) const = default;
};

// Owns nothing. Strides are in elements, so a slice or a transpose is another view. A vector has one row.
struct TensorView {
  const std::byte* data = nullptr;  // May be unaligned.
  DType dtype = DType::kFloat32;
  int64_t rows = 0;
  int64_t cols = 0;
  int64_t row_stride = 0;
  int64_t col_stride = 1;
  // If set, the view shows this matrix from `first_row` and `first_col` on. It has no `data` and no
  // transpose, and its rows read as the dequantized weights, smoothing and rotation included.
  const QuantizedMatrix* quantized = nullptr;
  int64_t first_row = 0;
  int64_t first_col = 0;
  // If set, the view's row i is row row_order[i] of `data`, and the view has no transpose.
  const int32_t* row_order = nullptr;

  TensorView slice(Range row_range, Range col_range) const;
  TensorView transposed() const;
  // Writes the `cols` elements of one row to `to`, converted.
  void read_row(int64_t row, void* to, DType to_type) const;
  std::vector<float> floats() const;  // All of it, row after row.
};

TensorView view_of(const QuantizedMatrix& matrix);

// Compares shapes and values, whatever the two types.
bool same_values(const TensorView& a, const TensorView& b);

}  // namespace lorafleet
