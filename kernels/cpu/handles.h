// What lies behind the CPU back end's handles, and the order of packed weights.
#pragma once

#include <array>
#include <bit>
#include <memory>
#include <vector>

#include "kernels/cpu/memory.h"
#include "kernels/operations.h"
#include "model/layout.h"

namespace lorafleet::kernels::cpu {

constexpr int ceil_div(int value, int divisor) { return (value + divisor - 1) / divisor; }
constexpr int round_up(int value, int multiple) { return ceil_div(value, multiple) * multiple; }

struct Bfloat16 {
  uint16_t bits;

  explicit operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }
};

// Calls `body` with a value of the type that stores `dtype`.
template <class Body>
void with_element_type(model::DType dtype, const Body& body) {
  dtype == model::DType::kFloat32 ? body(float{}) : body(Bfloat16{});
}

inline float widen(float value) { return value; }
inline float widen(Bfloat16 value) { return static_cast<float>(value); }

// Packed weights are made of lines: 32 neighbouring columns, padded with zeros. The order is the same for
// every instruction set.
inline constexpr int kLineCols = 32;
inline constexpr int kHalfLine = kLineCols / 2;

// A bfloat16 line pairs column j with column j + 16 in one word, so a shift or a mask widens either.
template <class Element>
constexpr int place_in_line(int col) {
  static_assert(std::endian::native == std::endian::little);
  return sizeof(Element) == sizeof(float) ? col : col % kHalfLine * 2 + col / kHalfLine;
}

// An adapter's tile is 8 pieces. A piece is one group of LoRA ranks × 32 columns, as one line a rank.
inline constexpr int kPiecesPerTile = model::kTileCols / kLineCols;
inline constexpr int kPieceElements = model::kTileRanks * kLineCols;

// Within the tiles that the layout gives to A and to B, pieces lie in the order in which they are read, and
// all the padding of columns comes last. These count pieces from the adapter's first tile.
constexpr int a_piece(const model::TargetTiles& target, int in_lines, int group, int line) {
  return target.a_tile(0, 0) * kPiecesPerTile + group * in_lines + line;
}

constexpr int b_piece(const model::TargetTiles& target, int group, int line) {
  return target.b_tile(0, 0) * kPiecesPerTile + line * target.groups + group;
}

inline constexpr int kMaxModulesPerLinear = 3;

// Up to 32 outputs of one module, stored as one line an input.
struct Panel {
  int part = 0;      // The module's place in its linear layer.
  int part_col = 0;  // The first output, counted within the module.
  int col = 0;       // The same, counted within the linear layer.
  int cols = 0;
};

struct CpuMatrix final : Matrix {
  model::DType dtype = model::DType::kFloat32;
  int in = 0;
  int out = 0;
  std::vector<Panel> panels;  // In memory order. Those of gate and up alternate.
  std::byte* data = nullptr;
  std::shared_ptr<Mapping> storage;

  size_t panel_bytes() const { return model::size_of(dtype) * kLineCols * in; }
  std::byte* panel_data(int panel) const { return data + panel * panel_bytes(); }
};

struct CpuVector final : Vector {
  std::vector<float> values;
};

// Kernels read rows in whole lines and write only `cols` values, so the padding stays zero.
struct CpuRows final : Rows {
  int capacity = 0;
  int cols = 0;
  size_t stride = 0;
  MappedArray<float> values;

  float* row(int index) const { return values.data() + index * stride; }
};

struct CpuPackedAdapter final : PackedAdapter {
  model::AdapterLayout layout;
  Mapping tiles;
  ResidentArrays arrays;  // Without the pages.
};

struct CpuResidentAdapter final : ResidentAdapter {
  std::vector<std::array<model::TargetTiles, model::kModuleCount>> targets;  // [layers]; 0 groups if absent.
  std::vector<const std::byte*> tiles;                                       // Their places in the pool.
  std::vector<int> pages;
};

inline const CpuMatrix& unwrap(const Matrix& matrix) { return static_cast<const CpuMatrix&>(matrix); }
inline const CpuRows& unwrap(const Rows& rows) { return static_cast<const CpuRows&>(rows); }
inline const float* values_of(const Vector* vector) {
  return vector == nullptr ? nullptr : static_cast<const CpuVector*>(vector)->values.data();
}

}  // namespace lorafleet::kernels::cpu
