// What lies behind the CPU back end's handles, and the order of packed weights.
#pragma once

#include <array>
#include <bit>
#include <cmath>
#include <memory>
#include <vector>

#include "kernels/cpu/device/memory.h"
#include "kernels/operations.h"
#include "model/pages.h"

namespace lorafleet::kernels::cpu {

constexpr int ceil_div(int value, int divisor) { return (value + divisor - 1) / divisor; }
constexpr int round_up(int value, int multiple) { return ceil_div(value, multiple) * multiple; }

struct Bfloat16 {
  uint16_t bits;

  explicit operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }
};

// Only base weights have this type.
struct Float16 {
  uint16_t bits;
};

// Two bfloat16 terms of one sum, the earlier in the lower half.
struct Pair {
  uint32_t bits;
};

// Calls `body` with a value of the type that stores `dtype`.
template <class Body>
void with_element_type(DType dtype, const Body& body) {
  dtype == DType::kFloat32 ? body(float{}) : body(Bfloat16{});
}

// The same for base weights.
template <class Body>
void with_weight_type(DType dtype, const Body& body) {
  dtype == DType::kFloat16 ? body(Float16{}) : with_element_type(dtype, body);
}

// E4M3. Unlike a weight's, its code may be NaN.
struct Fp8 {
  static constexpr uint8_t kNan = 0x7f;
  uint8_t code;
};

// The same for keys and values.
template <class Body>
void with_kv_type(const model::PageLayout& pages, const Body& body) {
  pages.kv_type == model::KvType::kFp8 ? body(Fp8{}) : with_element_type(pages.dtype, body);
}

inline float widen(Fp8 value) { return (value.code & Fp8::kNan) == Fp8::kNan ? NAN : fp8_value(value.code); }
inline float widen(float value) { return value; }
inline float widen(Bfloat16 value) { return static_cast<float>(value); }
inline float widen(Float16 value) {
  float wide = 0;
  convert(&value, DType::kFloat16, &wide, DType::kFloat32, 1);
  return wide;
}

// Packed weights are made of lines: 32 neighbouring columns, padded with zeros.
inline constexpr int kLineCols = 32;
inline constexpr int kHalfLine = kLineCols / 2;

// A bfloat16 line pairs column j with column j + 16 in one word, so a shift or a mask widens either.
template <class Element>
constexpr int place_in_line(int col) {
  static_assert(std::endian::native == std::endian::little);
  return std::is_same_v<Element, Bfloat16> ? col % kHalfLine * 2 + col / kHalfLine : col;
}

// In elements from the first of some lines, one a term. Paired, two terms share a line of 32 Pairs.
template <class Element>
constexpr int place_in_lines(bool paired, int term, int col) {
  return paired ? (term / 2 * kLineCols + col) * 2 + term % 2
                : term * kLineCols + place_in_line<Element>(col);
}

// Latent attention multiplies head by head, in float32.
constexpr bool has_paired_products(model::Product product) {
  return product != model::Product::kLatentAttention;
}

// An adapter's tile is 8 pieces. A piece is one group of LoRA ranks × 32 columns, as one line a rank.
inline constexpr int kPiecesPerTile = model::kTileCols / kLineCols;
inline constexpr int kPieceElements = model::kTileRanks * kLineCols;

// Paired, a piece of A has four inputs of each LoRA rank together, so that one vector holds all the ranks.
inline constexpr int kQuad = 4;
constexpr int place_in_quads(int lora_rank, int col) {
  return (col / kQuad * model::kTileRanks + lora_rank) * kQuad + col % kQuad;
}

// Within the tiles that the layout gives to A and to B, pieces lie in the order in which they are read, and
// all the padding of columns comes last. These count pieces from the adapter's first tile.
constexpr int a_piece(const model::TargetTiles& target, int in_lines, int group, int line) {
  return target.a_tile(0, 0) * kPiecesPerTile + group * in_lines + line;
}

constexpr int b_piece(const model::TargetTiles& target, int group, int line) {
  return target.b_tile(0, 0) * kPiecesPerTile + line * target.groups + group;
}

inline constexpr int kMaxModulesPerLinear = 3;

// The inputs of a quantized part, listed group by group. Each group is padded to a multiple of kInputsAtOnce
// with input 0, whose weight there is zero.
struct InputGroups {
  static constexpr int kInputsAtOnce = 8;

  WeightFormat format;  // Only a block format's, as is the next.
  std::array<float, 16> nibble_values = {};
  std::vector<int> inputs;
  std::vector<int> ends;  // Of each group, in `inputs`.
  bool in_order = false;  // Each input is at its own place, and only the last group is padded.
};

// Up to 32 outputs of one module. Float weights are one line an input; for others see quantized.h and
// blocks.h.
struct Panel {
  int part = 0;      // The module's place in its linear layer.
  int part_col = 0;  // The first output, counted within the module.
  int col = 0;       // The same, counted within the linear layer.
  int cols = 0;
  Coding coding = Coding::kFloat;
  const InputGroups* groups = nullptr;  // If quantized.
  std::byte* data = nullptr;
};

// One linear layer, or copies of one shape: a layer's experts, or the heads of latent attention.
struct CpuMatrix final : Matrix {
  DType dtype = DType::kFloat32;
  int in = 0;
  int out = 0;  // Of one copy.
  int panels_per_copy = 0;
  bool gated = false;
  bool has_one_format = false;  // Its panels share their coding and their groups.
  bool paired = false;          // Its float panels' lines are.
  std::vector<Panel> panels;    // In memory order, copy by copy. If gated, those of gate and up alternate.
  std::vector<std::shared_ptr<const InputGroups>> groups;
  std::shared_ptr<Mapping> storage;
};

// Latent attention's kv_up, with a copy a head.
struct CpuKvUp final : Matrix {
  std::unique_ptr<CpuMatrix> keys;    // Transposed: from a query's plain part to the latent.
  std::unique_ptr<CpuMatrix> values;  // From the latent to a value.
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
  ResidentExtras extras;  // Without the pages.
};

struct CpuResidentAdapter final : ResidentAdapter {
  std::vector<model::TargetTiles> targets;
  int experts = 0;                      // 0 if it changes none, which keeps the table small.
  std::vector<int> table;               // By model::table_entry: a place in `targets`, or -1.
  std::vector<const std::byte*> tiles;  // Their places in the pool.
  std::vector<int> pages;

  const model::TargetTiles* find(int layer, model::Module module, int expert = 0) const {
    if (is_expert(module) && experts == 0) return nullptr;
    const int place = table[model::table_entry(experts, layer, module, expert)];
    return place < 0 ? nullptr : &targets[place];
  }
};

inline const CpuMatrix& unwrap(const Matrix& matrix) { return static_cast<const CpuMatrix&>(matrix); }
inline const CpuRows& unwrap(const Rows& rows) { return static_cast<const CpuRows&>(rows); }
inline const float* values_of(const Vector* vector) {
  return vector == nullptr ? nullptr : static_cast<const CpuVector*>(vector)->values.data();
}

}  // namespace lorafleet::kernels::cpu
