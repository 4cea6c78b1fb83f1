// Vector loads, stores and arithmetic. Highway compiles this once for each instruction set, hence the guard.
#if defined(LORAFLEET_KERNELS_CPU_VECTORS_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LORAFLEET_KERNELS_CPU_VECTORS_H
#undef LORAFLEET_KERNELS_CPU_VECTORS_H
#else
#define LORAFLEET_KERNELS_CPU_VECTORS_H
#endif

#include <hwy/highway.h>

#include <cstring>
#include <limits>

#include "kernels/cpu/handles.h"

HWY_BEFORE_NAMESPACE();
namespace lorafleet::kernels::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Words = hn::RebindToUnsigned<Floats>;
using Vec = hn::Vec<Floats>;

inline constexpr int kLanes = hn::MaxLanes(Floats());
inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

HWY_INLINE Vec splat(float value) { return hn::Set(Floats(), value); }
HWY_INLINE float sum_of_lanes(Vec v) { return hn::GetLane(hn::SumOfLanes(Floats(), v)); }
HWY_INLINE float max_of_lanes(Vec v) { return hn::GetLane(hn::MaxOfLanes(Floats(), v)); }
HWY_INLINE void store(Vec v, float* to) { hn::StoreU(v, Floats(), to); }
HWY_INLINE Vec load(const float* from) { return hn::LoadU(Floats(), from); }

HWY_INLINE Vec load(const Bfloat16* from) {
  const auto narrow = hn::LoadU(hn::Rebind<uint16_t, Floats>(), reinterpret_cast<const uint16_t*>(from));
  return hn::BitCast(Floats(), hn::ShiftLeft<16>(hn::PromoteTo(Words(), narrow)));
}

// An FP8 code's sign, and below it its other bits, make a float16 that is 256 times too small.
template <bool kMayBeNan>
HWY_INLINE Vec load_fp8_over_256(const void* codes) {
  const hn::Rebind<int16_t, Floats> halves;
  const auto bytes = hn::LoadU(hn::Rebind<int8_t, Floats>(), static_cast<const int8_t*>(codes));
  const auto top_of_exponent = hn::Set(halves, 0x4000);
  auto bits = hn::AndNot(top_of_exponent, hn::ShiftLeft<7>(hn::PromoteTo(halves, bytes)));
  // Only NaN's code carries into that bit.
  if constexpr (kMayBeNan) bits = hn::OrAnd(bits, hn::Add(bits, hn::Set(halves, 0x80)), top_of_exponent);
  return hn::PromoteTo(Floats(), hn::BitCast(hn::Rebind<hwy::float16_t, Floats>(), bits));
}

// Highway's plain targets read a float16's NaN as a number, so they widen lane by lane.
inline constexpr bool kWidensFloat16 = HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128;

template <class Element>
HWY_INLINE Vec widen_each(const Element* from) {
  float lanes[kLanes];
  for (int i = 0; i < kLanes; ++i) lanes[i] = widen(from[i]);
  return load(lanes);
}

HWY_INLINE Vec load(const Fp8* from) {
  return kWidensFloat16 ? hn::Mul(load_fp8_over_256<true>(from), splat(256)) : widen_each(from);
}

HWY_INLINE Vec load(const Float16* from) {
  if (!kWidensFloat16) return widen_each(from);
  return hn::PromoteTo(Floats(), hn::LoadU(hn::Rebind<hwy::float16_t, Floats>(),
                                           reinterpret_cast<const hwy::float16_t*>(from)));
}

// These two touch no memory beyond the `left` values that remain of an array.
HWY_INLINE Vec load_up_to(const float* from, int left, float filler = 0) {
  if (HWY_LIKELY(left >= kLanes)) return load(from);
  float lanes[kLanes];
  store(splat(filler), lanes);
  std::memcpy(lanes, from, sizeof(float) * left);
  return load(lanes);
}

HWY_INLINE void store_up_to(Vec v, float* to, int left) {
  if (HWY_LIKELY(left >= kLanes)) return store(v, to);
  float lanes[kLanes];
  store(v, lanes);
  std::memcpy(to, lanes, sizeof(float) * left);
}

HWY_INLINE void add_multiple(float factor, const float* values, float* to, int count) {
  for (int i = 0; i < count; i += kLanes) {
    const int left = count - i;
    store_up_to(hn::MulAdd(splat(factor), load_up_to(values + i, left), load_up_to(to + i, left)), to + i,
                left);
  }
}

template <class Element>
float dot(const Element* weights, const float* in, int count) {
  Vec even = splat(0);
  Vec odd = splat(0);
  int i = 0;
  for (; i + 2 * kLanes <= count; i += 2 * kLanes) {
    even = hn::MulAdd(load(weights + i), load(in + i), even);
    odd = hn::MulAdd(load(weights + i + kLanes), load(in + i + kLanes), odd);
  }
  float sum = sum_of_lanes(hn::Add(even, odd));
  for (; i < count; ++i) sum += widen(weights[i]) * in[i];
  return sum;
}

// Columns from `col` and from `col` + 16 of a line.
struct VecPair {
  Vec low;
  Vec high;
};

template <class Element>
HWY_INLINE VecPair load_pair(const Element* line, int col) {
  return {load(line + col), load(line + kHalfLine + col)};
}

HWY_INLINE VecPair load_pair(const Bfloat16* line, int col) {
  const auto words = hn::LoadU(Words(), reinterpret_cast<const uint32_t*>(line) + col);
  return {hn::BitCast(Floats(), hn::ShiftLeft<16>(words)),
          hn::BitCast(Floats(), hn::And(words, hn::Set(Words(), 0xffff0000U)))};
}

// Any address will do: a prefetch never faults.
HWY_INLINE void prefetch(const void* address) { __builtin_prefetch(address); }

// Into the second-level cache, which streams short, scattered runs faster than the first does.
HWY_INLINE void prefetch_run(const void* address, size_t bytes) {
  for (size_t offset = 0; offset < bytes; offset += kCacheLineBytes) {
    __builtin_prefetch(static_cast<const std::byte*>(address) + offset, /*rw=*/0, /*locality=*/2);
  }
}

// e^x to about two ulps, 0 below e^-87, and at most e^88. Unlike Highway's Exp it keeps a NaN, so that an
// overflow anywhere in a row reaches its logits.
HWY_INLINE Vec exponential(Vec x) {
  x = hn::IfThenElse(hn::Gt(x, splat(88)), splat(88), x);
  // Adding this rounds to a whole number n, and leaves n + 127 in the lowest bits.
  const Vec rounder = splat(0x1.8p23F + 127);
  const Vec biased = hn::MulAdd(x, splat(1.44269504F), rounder);
  const Vec n = hn::Sub(biased, rounder);
  const Vec power_of_two = hn::BitCast(Floats(), hn::ShiftLeft<23>(hn::BitCast(Words(), biased)));
  // x - n ln 2, with ln 2 in two parts so that the first product is exact.
  const Vec rest = hn::NegMulAdd(n, splat(-2.12194440e-4F), hn::NegMulAdd(n, splat(0.693359375F), x));
  Vec series = splat(1.0F / 5040);
#pragma GCC unroll 7
  for (const float term : {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F}) {
    series = hn::MulAdd(series, rest, splat(term));
  }
  return hn::IfThenZeroElse(hn::Lt(x, splat(-87)), hn::Mul(series, power_of_two));
}

HWY_INLINE Vec times_sigmoid(Vec x, Vec of) {
  return hn::Div(x, hn::Add(splat(1), exponential(hn::Neg(of))));
}

// cap × tanh(x / cap)
HWY_INLINE Vec capped(Vec x, float cap) {
  return hn::Sub(times_sigmoid(splat(2 * cap), hn::Mul(x, splat(2 / cap))), splat(cap));
}

}  // namespace lorafleet::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
