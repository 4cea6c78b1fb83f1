// The inner loop of every matrix product: a few rows of 32 sums, held in registers. Compiled once for each
// instruction set. Each sum takes its terms one by one in order, so its bits do not depend on the blocking.
#if defined(LORAFLEET_KERNELS_CPU_REGISTER_BLOCK_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LORAFLEET_KERNELS_CPU_REGISTER_BLOCK_H
#undef LORAFLEET_KERNELS_CPU_REGISTER_BLOCK_H
#else
#define LORAFLEET_KERNELS_CPU_REGISTER_BLOCK_H
#endif

#include "kernels/cpu/device/native_products.h"

HWY_BEFORE_NAMESPACE();
namespace lorafleet::kernels::cpu::HWY_NAMESPACE {

// 16 of AVX-512's 32 registers, 12 of AVX2's 16, and 24 of NEON's 32.
inline constexpr int kBlockRows = kLanes == 16 ? 8 : kLanes == 1 ? 1 : 3;
inline constexpr int kLinePairs = kHalfLine / kLanes;
// With AVX2, a block of twice the rows and half the columns loads and widens half as many weights.
inline constexpr int kTallRows = kLanes == 8 ? 2 * kBlockRows : kBlockRows;

// How often `accumulate` goes over its terms.
constexpr int passes_for(int rows) { return ceil_div(rows, kBlockRows); }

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

// Two lines whose values are exact in bfloat16, as one line of Pairs.
template <class Line>
struct PairedLine {
  Line first;
  Line second;
  HWY_INLINE VecPair at(int col) const {
    const VecPair earlier = first.at(col);
    const VecPair later = second.at(col);
    return {pair_up(earlier.low, later.low), pair_up(earlier.high, later.high)};
  }
};

// The same for any values, which it rounds.
template <class Factor, class Line>
struct RoundedPairLine {
  Line first;
  Line second;
  HWY_INLINE VecPair at(int col) const {
    const VecPair earlier = first.at(col);
    const VecPair later = second.at(col);
    return {round_and_pair_up<Factor>(earlier.low, later.low),
            round_and_pair_up<Factor>(earlier.high, later.high)};
  }
};

template <class Line, class Factor>
HWY_INLINE void copy_line(const Line& line, Factor* to) {
#pragma GCC unroll 4
  for (int col = 0; col < kHalfLine; col += kLanes) {
    const VecPair pair = line.at(col);
    store(pair.low, to + col);
    store(pair.high, to + kHalfLine + col);
  }
}

// It has kPairs of a line's pairs of vectors, from the one at `col` on.
template <int kRows, int kPairs = kLinePairs>
class RegisterBlock {
 public:
  HWY_INLINE explicit RegisterBlock(int col = 0) : col_(col) {
#pragma GCC unroll 32
    for (Vec& sum : sums_) sum = splat(0);
  }

  HWY_INLINE void load_from(const float* sums, size_t stride) {
#pragma GCC unroll 32
    for (int i = 0; i < kRows * kVectors; ++i) sums_[i] = load(sums + i / kVectors * stride + col_of(i));
  }

  HWY_INLINE void store_to(float* sums, size_t stride) const {
#pragma GCC unroll 32
    for (int i = 0; i < kRows * kVectors; ++i) store(sums_[i], sums + i / kVectors * stride + col_of(i));
  }

  // sums [kRows, 32] += unit × scales [32] × these.
  HWY_INLINE void add_scaled_to(float* sums, const float* scales, float unit) const {
#pragma GCC unroll 32
    for (int i = 0; i < kRows * kVectors; ++i) {
      const Vec scale = hn::Mul(load(scales + col_of(i)), splat(unit));
      float* to = sums + i / kVectors * kLineCols + col_of(i);
      store(hn::MulAdd(sums_[i], scale, load(to)), to);
    }
  }

  // Row r gains factors[r × stride] × line.
  template <class Factor, class Line>
  HWY_INLINE void add(const Factor* factors, size_t stride, Line line) {
#pragma GCC unroll 16
    for (int place = 0; place < kPairs; ++place) {
      const VecPair pair = line.at(col_ + place * kLanes);
#pragma GCC unroll 16
      for (int row = 0; row < kRows; ++row) {
        const Vec factor = splat(factors[row * stride]);
        const int low = row * kVectors + 2 * place;
        sums_[low] = multiply_add<Factor>(factor, pair.low, sums_[low]);
        sums_[low + 1] = multiply_add<Factor>(factor, pair.high, sums_[low + 1]);
      }
    }
  }

 private:
  static constexpr int kVectors = 2 * kPairs;

  HWY_INLINE int col_of(int sum) const { return col_ + sum % kVectors / 2 * kLanes + sum % 2 * kHalfLine; }

  int col_;
  Vec sums_[kRows * kVectors];
};

template <int kRows, class Work>
HWY_INLINE void work_on_rows(int first_row, int rows, Work& work) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return work_on_rows<kRows - 1>(first_row, rows, work);
  }
  constexpr int kPairs = kRows > kBlockRows ? 1 : kLinePairs;
  for (int col = 0; col < kHalfLine; col += kPairs * kLanes) {
    RegisterBlock<kRows, kPairs> block(col);
    work.run(block, first_row);
  }
}

// Covers [rows, 32] with blocks of zeros, and calls work.run(block, first_row) for each.
template <class Work>
HWY_INLINE void for_each_block(int rows, Work work) {
  for (int row = 0; row < rows; row += kTallRows) work_on_rows<kTallRows>(row, rows - row, work);
}

template <class Terms>
struct Accumulation {
  float* sums;
  size_t stride;
  Terms terms;
  bool from_zero;

  template <class Block>
  HWY_INLINE void run(Block& block, int first_row) {
    if (!from_zero) block.load_from(sums + first_row * stride, stride);
    terms.add_to(block, first_row);
    block.store_to(sums + first_row * stride, stride);
  }
};

// Adds to `sums` [rows, 32] by calling terms.add_to(block, first_row) for one block after another.
template <class Terms>
HWY_INLINE void accumulate(int rows, float* sums, size_t stride, Terms terms) {
  for_each_block(rows, Accumulation<Terms>{sums, stride, terms, false});
}

}  // namespace lorafleet::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
