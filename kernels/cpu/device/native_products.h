// AVX512-BF16's and VNNI's instructions. This version of Highway has no target for them, so they are written
// as assembly in its AVX-512 target, and run only where cpu/device/processor.h allows.
#if defined(LORAFLEET_KERNELS_CPU_NATIVE_PRODUCTS_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LORAFLEET_KERNELS_CPU_NATIVE_PRODUCTS_H
#undef LORAFLEET_KERNELS_CPU_NATIVE_PRODUCTS_H
#else
#define LORAFLEET_KERNELS_CPU_NATIVE_PRODUCTS_H
#endif

#include "kernels/cpu/device/vectors.h"

HWY_BEFORE_NAMESPACE();
namespace lorafleet::kernels::cpu::HWY_NAMESPACE {

// Other targets discard every use of the instructions below, so they need no other version of them.
inline constexpr bool kMayBeNative = HWY_TARGET == HWY_AVX3;

// Calls `body` with a Pair. It must be a template, so that the other targets need not compile it.
template <class Body>
HWY_INLINE void if_native([[maybe_unused]] const Body& body) {
  if constexpr (kMayBeNative) body(Pair{});
}

// A product's factors are of type float or Pair. A vector of pairs is held as a Vec too.
template <class Factor>
inline constexpr bool kIsPair = std::is_same_v<Factor, Pair>;

HWY_INLINE Vec splat(Pair pair) { return hn::BitCast(Floats(), hn::Set(Words(), pair.bits)); }
HWY_INLINE void store(Vec pairs, Pair* to) { store(pairs, reinterpret_cast<float*>(to)); }
HWY_INLINE Vec load(const Pair* from) { return load(reinterpret_cast<const float*>(from)); }
HWY_INLINE VecPair load_pair(const Pair* line, int col) {
  return {load(line + col), load(line + kHalfLine + col)};
}

// Two neighbouring pairs, again and again.
template <class Factor>
HWY_INLINE Vec splat_two(const Factor* pairs) {
  using Both = std::conditional_t<kIsPair<Factor>, uint64_t, void>;
  Both both = 0;
  std::memcpy(&both, pairs, sizeof(both));
  return hn::BitCast(Floats(), hn::Set(hn::ScalableTag<Both>(), both));
}

// Stores half a vector: factor × the sums of neighbouring lanes.
template <class Factor, class V>
HWY_INLINE void store_sums_of_two(V lanes, float factor, float* to) {
  const hn::DFromV<V> whole;
  const V sums = hn::Add(ConcatEven(whole, lanes, lanes), ConcatOdd(whole, lanes, lanes));
  const hn::Half<hn::DFromV<V>> half;
  StoreU(LowerHalf(half, hn::Mul(sums, splat(factor))), half, to);
}

// Both must be exact in bfloat16.
HWY_INLINE Vec pair_up(Vec first, Vec second) {
  return hn::Or(hn::BitCast(Floats(), hn::ShiftRight<16>(hn::BitCast(Words(), first))), second);
}

template <class Factor, class V>
HWY_INLINE V multiply_add(V factors, V weights, V sums) {
  if constexpr (kIsPair<Factor>) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sums.raw) : "v"(factors.raw), "v"(weights.raw));
    return sums;
  } else {
    return hn::MulAdd(factors, weights, sums);
  }
}

// The 32 values in order, each rounded to the nearest bfloat16.
template <class Factor, class V>
HWY_INLINE V round_to_pairs(V first, V second) {
  V pairs;
  asm("vcvtne2ps2bf16 %1, %2, %0" : "=v"(pairs.raw) : "v"(first.raw), "v"(second.raw));
  return pairs;
}

// As pair_up, for any values, which it rounds.
template <class Factor, class V>
HWY_INLINE V round_and_pair_up(V first, V second) {
  alignas(64) static constexpr auto kInTurns = [] {
    std::array<uint16_t, 32> order = {};
    for (size_t place = 0; place < order.size(); ++place)
      order[place] = place / 2 + place % 2 * order.size() / 2;
    return order;
  }();
  V pairs;
  asm("vpermw %2, %1, %0"
      : "=v"(pairs.raw)
      : "v"(load(reinterpret_cast<const float*>(kInTurns.data())).raw),
        "v"(round_to_pairs<Factor>(first, second).raw));
  return pairs;
}

// Of whole lines. `to` may be `from`.
template <class Factor>
HWY_INLINE void round_all(const float* from, size_t count, Factor* to) {
  for (size_t i = 0; i < count; i += 2 * kLanes)
    store(round_to_pairs<Factor>(load(from + i), load(from + i + kLanes)), to + i / 2);
}

// Each lane gains four products of an unsigned byte of `codes` and a signed byte of `numbers`.
template <class V>
HWY_INLINE V add_byte_products(V sums, V codes, V numbers) {
  asm("vpdpbusd %2, %1, %0" : "+v"(sums.raw) : "v"(codes.raw), "v"(numbers.raw));
  return sums;
}

// 2^x to within 0.0002 of its value, which is a tenth of a bfloat16's rounding. It keeps a NaN.
template <class Factor, class V>
HWY_INLINE V rough_power_of_two(V x) {
  V fraction;
  asm("vreduceps $9, %1, %0" : "=v"(fraction.raw) : "v"(x.raw));  // x - floor(x)
  V power = hn::MulAdd(fraction, splat(0.07711909F), splat(0.22756439F));
  power = hn::MulAdd(hn::MulAdd(power, fraction, splat(0.69514614F)), fraction, splat(1));
  asm("vscalefps %1, %0, %0" : "+v"(power.raw) : "v"(x.raw));  // × 2^floor(x)
  return power;
}

}  // namespace lorafleet::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
