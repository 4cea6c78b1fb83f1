// The inner loop of every matrix product: a few rows of 32 sums, held in registers. Compiled once for each
// instruction set. Each sum takes its terms one by one in order, so its bits do not depend on the blocking.
#if defined(LORAFLEET_KERNELS_CPU_REGISTER_BLOCK_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LORAFLEET_KERNELS_CPU_REGISTER_BLOCK_H
#undef LORAFLEET_KERNELS_CPU_REGISTER_BLOCK_H
#else
#define LORAFLEET_KERNELS_CPU_REGISTER_BLOCK_H
#endif

#include "kernels/cpu/device/vectors.h"

HWY_BEFORE_NAMESPACE();
namespace lorafleet::kernels::cpu::HWY_NAMESPACE {

// 16 of AVX-512's 32 registers, 12 of AVX2's 16, and 24 of NEON's 32.
inline constexpr int kBlockRows = kLanes == 16 ? 8 : kLanes == 1 ? 1 : 3;

// A packed line.
template <class Element>
struct WholeLine {
  const Element* line;
  HWY_INLINE VecPair at(int col) const { return load_pair(line, col); }
};

// Two runs of 16 columns in their natural order.
template <class Element>
struct SplitLine {
  const Element* low;
  const Element* high;
  HWY_INLINE VecPair at(int col) const { return {load(low + col), load(high + col)}; }
};

template <int kRows>
class RegisterBlock {
 public:
  HWY_INLINE RegisterBlock() {
#pragma GCC unroll 32
    for (Vec& sum : sums_) sum = splat(0);
  }

  HWY_INLINE RegisterBlock(const float* sums, size_t stride) {
#pragma GCC unroll 32
    for (int i = 0; i < kRows * kVectors; ++i)
      sums_[i] = load(sums + i / kVectors * stride + i % kVectors * kLanes);
  }

  HWY_INLINE void store_to(float* sums, size_t stride) const {
#pragma GCC unroll 32
    for (int i = 0; i < kRows * kVectors; ++i)
      store(sums_[i], sums + i / kVectors * stride + i % kVectors * kLanes);
  }

  // sums [kRows, 32] += unit × scales [32] × these.
  HWY_INLINE void add_scaled_to(float* sums, const float* scales, float unit) const {
#pragma GCC unroll 32
    for (int i = 0; i < kRows * kVectors; ++i) {
      const Vec scale = hn::Mul(load(scales + i % kVectors * kLanes), splat(unit));
      store(hn::MulAdd(sums_[i], scale, load(sums + i * kLanes)), sums + i * kLanes);
    }
  }

  // Row r gains factors[r × stride] × line.
  template <class Line>
  HWY_INLINE void add(const float* factors, size_t stride, Line line) {
#pragma GCC unroll 16
    for (int vector = 0; vector < kVectors / 2; ++vector) {
      const VecPair pair = line.at(vector * kLanes);
#pragma GCC unroll 16
      for (int row = 0; row < kRows; ++row) {
        const Vec factor = splat(factors[row * stride]);
        const int low = row * kVectors + vector;
        const int high = low + kVectors / 2;
        sums_[low] = hn::MulAdd(factor, pair.low, sums_[low]);
        sums_[high] = hn::MulAdd(factor, pair.high, sums_[high]);
      }
    }
  }

 private:
  static constexpr int kVectors = kLineCols / kLanes;
  Vec sums_[kRows * kVectors];
};

template <int kRows, class Terms>
HWY_INLINE void accumulate_block(int first_row, int rows, float* sums, size_t stride, Terms& terms) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return accumulate_block<kRows - 1>(first_row, rows, sums, stride, terms);
  }
  RegisterBlock<kRows> block(sums + first_row * stride, stride);
  terms.add_to(block, first_row);
  block.store_to(sums + first_row * stride, stride);
}

// Adds to `sums` [rows, 32] by calling terms.add_to(block, first_row) for one block of rows after another.
template <class Terms>
HWY_INLINE void accumulate(int rows, float* sums, size_t stride, Terms terms) {
  for (int row = 0; row < rows; row += kBlockRows)
    accumulate_block<kBlockRows>(row, rows - row, sums, stride, terms);
}

}  // namespace lorafleet::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
