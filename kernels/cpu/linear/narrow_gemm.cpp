// AVX512-BF16, which this version of Highway lacks. Its instruction takes two inputs of one output in a word,
// and a packed line has two outputs of one input there. So two lines at a time swap halves, in registers.
#include "kernels/cpu/linear/narrow_gemm.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace lorafleet::kernels::cpu {
namespace {

// In words. An odd number of cache lines keeps neighbouring rows out of each other's cache sets.
size_t narrow_stride(int cols) { return static_cast<size_t>(ceil_div(cols, kLineCols) | 1) * kHalfLine; }

}  // namespace

NarrowRows::NarrowRows(int capacity, int most_cols) : values_(capacity * narrow_stride(most_cols)) {}

#ifdef __x86_64__
// NOLINTBEGIN(portability-simd-intrinsics)
#define LORAFLEET_BF16 [[gnu::target("avx512f,avx512bw,avx512bf16")]]

namespace {

constexpr int kNarrowBlockRows = 12;
constexpr int kStretchPairs =
    128;  // Every block of rows reads the stretch again, from the first-level cache.
constexpr int kLineWords = kLineCols / 2;

struct NarrowStretch {
  const uint32_t* in;
  size_t stride;
  const uint32_t* lines;
  int pairs;
  // The blocks of rows take turns to prefetch the next stretch.
  const std::byte* ahead;
  size_t ahead_step;
};

template <int kRows>
LORAFLEET_BF16 void add_narrow_block(NarrowStretch& stretch, int rows, float* sums) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return add_narrow_block<kRows - 1>(stretch, rows, sums);
  }
  constexpr __mmask32 kUpperHalves = 0xaaaaaaaa;
  constexpr __mmask16 kAllWords = 0xffff;  // GCC 12 warns of its own shifts without a mask.
  auto [in, stride, lines, pairs, ahead, ahead_step] = stretch;
  __m512 block[2 * kRows];
#pragma GCC unroll 24
  for (int i = 0; i < 2 * kRows; ++i) block[i] = _mm512_loadu_ps(sums + i * kHalfLine);
  for (int pair = 0; pair < pairs; ++pair, lines += 2 * kLineWords, ahead += ahead_step) {
    __builtin_prefetch(ahead);
    __builtin_prefetch(ahead + ahead_step / 2);
    const __m512i first = _mm512_loadu_si512(lines);
    const __m512i second = _mm512_loadu_si512(lines + kLineWords);
    const auto low = reinterpret_cast<__m512bh>(
        _mm512_mask_blend_epi16(kUpperHalves, first, _mm512_maskz_slli_epi32(kAllWords, second, 16)));
    const auto high = reinterpret_cast<__m512bh>(
        _mm512_mask_blend_epi16(kUpperHalves, _mm512_maskz_srli_epi32(kAllWords, first, 16), second));
#pragma GCC unroll 12
    for (int row = 0; row < kRows; ++row) {
      const auto factors =
          reinterpret_cast<__m512bh>(_mm512_set1_epi32(static_cast<int>(in[row * stride + pair])));
      block[2 * row] = _mm512_dpbf16_ps(block[2 * row], factors, low);
      block[2 * row + 1] = _mm512_dpbf16_ps(block[2 * row + 1], factors, high);
    }
  }
#pragma GCC unroll 24
  for (int i = 0; i < 2 * kRows; ++i) _mm512_storeu_ps(sums + i * kHalfLine, block[i]);
  stretch.in += kRows * stride;
  stretch.ahead = ahead;
}

LORAFLEET_BF16 void round_lines(const float* from, int cols, uint32_t* to) {
  for (int col = 0; col < cols; col += kLineCols) {
    const __m512bh line =
        _mm512_cvtne2ps_pbh(_mm512_loadu_ps(from + col + kHalfLine), _mm512_loadu_ps(from + col));
    std::memcpy(to + col / 2, &line, sizeof(line));
  }
}

}  // namespace

// Intel's processors run the instruction at half the rate of a float32 one, which leaves no gain.
bool has_fast_narrow_products() {
  return __builtin_cpu_supports("avx512bf16") != 0 && __builtin_cpu_is("amd") != 0;
}

void NarrowRows::take(const CpuRows& from, int row) const {
  round_lines(from.row(row), from.cols, &values_[row * narrow_stride(from.cols)]);
}

void NarrowRows::multiply(RowRange rows, int inputs, const Panel& panel, float* sums) const {
  constexpr int kPairBytes = 2 * kLineWords * sizeof(uint32_t);
  const size_t stride = narrow_stride(inputs);
  const size_t ahead_step = ceil_div(kPairBytes, ceil_div(rows.count, kNarrowBlockRows));
  for (int first = 0; first < inputs / 2; first += kStretchPairs) {
    const std::byte* lines = panel.data + static_cast<size_t>(first) * kPairBytes;
    const int pairs = std::min(kStretchPairs, inputs / 2 - first);
    NarrowStretch stretch = {&values_[rows.first * stride + first],           stride,
                             reinterpret_cast<const uint32_t*>(lines),        pairs,
                             lines + static_cast<size_t>(pairs) * kPairBytes, ahead_step};
    for (int row = 0; row < rows.count; row += kNarrowBlockRows)
      add_narrow_block<kNarrowBlockRows>(stretch, rows.count - row, sums + row * kLineCols);
  }
}
// NOLINTEND(portability-simd-intrinsics)
#else
bool has_fast_narrow_products() { return false; }

void NarrowRows::take(const CpuRows& /*from*/, int /*row*/) const {
  fail_invariant("the processor has narrow products", __FILE__, __LINE__);
}

void NarrowRows::multiply(RowRange /*rows*/, int /*inputs*/, const Panel& /*panel*/, float* /*sums*/) const {
  fail_invariant("the processor has narrow products", __FILE__, __LINE__);
}
#endif

}  // namespace lorafleet::kernels::cpu
