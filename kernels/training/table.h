// A float32 matrix in the device's memory, and a product of two. Training keeps all its numbers in these.
#pragma once

#include <cstdint>

namespace lorafleet::kernels {

// Owns nothing.
struct Table {
  float* data = nullptr;
  int rows = 0;
  int cols = 0;
  int64_t stride = 0;

  constexpr bool empty() const { return data == nullptr; }
  constexpr float* row(int64_t index) const { return data + index * stride; }
  constexpr Table row_range(int first, int count) const {
    return empty() ? Table{} : Table{row(first), count, cols, stride};
  }
  constexpr Table col_range(int first, int count) const { return {data + first, rows, count, stride}; }
  constexpr Table top(int count) const { return row_range(0, count); }
};

struct Operand {
  const float* data = nullptr;
  int64_t row_stride = 0;
  int64_t col_stride = 0;
  int64_t batch_stride = 0;
};

constexpr Operand as_is(const Table& table, int64_t batch_stride = 0) {
  return {table.data, table.stride, 1, batch_stride};
}
constexpr Operand transposed(const Table& table, int64_t batch_stride = 0) {
  return {table.data, 1, table.stride, batch_stride};
}

// out = factor × (a [out.rows, depth] × b [depth, out.cols], plus out if it `adds`). Each sum takes its terms
// one by one in order, so a product that is cut along its depth gives the same bits.
struct TableProduct {
  Operand a;
  Operand b;
  Table out;
  int depth = 0;
  bool adds = false;
  float factor = 1;
  int batches = 1;
  int64_t out_batch_stride = 0;
};

}  // namespace lorafleet::kernels
