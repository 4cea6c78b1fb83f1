// Decodes whole weights, scale and offset included, so that a sum runs over all groups without a break. One
// row decodes in registers; more share a stretch decoded into the first-level cache. The bits are the same.
#include "kernels/cpu/linear/blocks.h"

#include <algorithm>
#include <numeric>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/linear/blocks.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/device/register_block.h"

HWY_BEFORE_NAMESPACE();
namespace lorafleet::kernels::cpu::HWY_NAMESPACE {
namespace {

constexpr int kStretchLines = 128;
constexpr size_t kPrefetchBytes = 4096;
constexpr int kLineVectors = kLineCols / kLanes;
// A code of 5 or 6 bits at this bit of the mantissa of 64 makes 64 + the code.
constexpr int kWholeBit = 17;
constexpr float kCodeBias = 64;

// By the lowest four bits of each word.
HWY_INLINE Vec look_up(const float* values, hn::Vec<Words> words) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  return Vec{_mm512_maskz_permutexvar_ps(0xffff, words.raw, load(values).raw)};
#elif HWY_TARGET == HWY_AVX2
  return Vec{_mm256_blendv_ps(_mm256_permutevar8x32_ps(load(values).raw, words.raw),
                              _mm256_permutevar8x32_ps(load(values + kLanes).raw, words.raw),
                              hn::BitCast(Floats(), hn::ShiftLeft<28>(words)).raw)};
#else
  return hn::GatherIndex(Floats(), values,
                         hn::BitCast(hn::RebindToSigned<Floats>(), hn::And(words, hn::Set(Words(), 15))));
#endif
}

HWY_INLINE Vec load_terms(BlockScales type, const std::byte* line, const float* units, int col) {
  if (type == BlockScales::kFloat16) return load(reinterpret_cast<const Float16*>(line) + col);
  if (type == BlockScales::kFloat32) return load(reinterpret_cast<const float*>(line) + col);
  if (type == BlockScales::kBfloat16) return load(reinterpret_cast<const Bfloat16*>(line) + col);
  const auto steps = hn::LoadU(hn::Rebind<int8_t, Floats>(), reinterpret_cast<const int8_t*>(line) + col);
  return hn::Mul(hn::ConvertTo(Floats(), hn::PromoteTo(hn::RebindToSigned<Floats>(), steps)),
                 load(units + col));
}

// A weight is scale × its decoded code - subtracted.
struct GroupTerms {
  Vec scales[kLineVectors];
  Vec subtracted[kLineVectors];
};

// Input `index` of those whose words start at `codes`.
template <int kBits>
struct BlockLine {
  const uint32_t* codes;
  const float* values;
  const GroupTerms& terms;
  int index;

  HWY_INLINE VecPair at(int col) const { return {decode(col), decode(col + kHalfLine)}; }

  static HWY_INLINE hn::Vec<Words> moved(const uint32_t* words, int from_bit, int to_bit) {
    const auto all = hn::LoadU(Words(), words);
    if (from_bit == to_bit) return all;
    return from_bit > to_bit ? hn::ShiftRightSame(all, from_bit - to_bit)
                             : hn::ShiftLeftSame(all, to_bit - from_bit);
  }

  // `rest`, with `count` bits of each word copied into it.
  static HWY_INLINE hn::Vec<Words> with_bits_at(hn::Vec<Words> rest, const uint32_t* words, int from_bit,
                                                int to_bit, int count) {
    return hn::Or(hn::And(moved(words, from_bit, to_bit), hn::Set(Words(), ((1U << count) - 1) << to_bit)),
                  rest);
  }

  HWY_INLINE Vec decode(int col) const {
    const uint32_t* words = codes + index * kBits / kWordBits * kLineCols + col;
    const int bit = index * kBits % kWordBits;
    Vec value;
    if constexpr (kBits == 4) {
      value = look_up(values, moved(words, bit, 0));
    } else {
      const int own_bits = std::min(kBits, kWordBits - bit);
      auto whole = with_bits_at(hn::BitCast(Words(), splat(kCodeBias)), words, bit, kWholeBit, own_bits);
      if (own_bits < kBits)
        whole = with_bits_at(whole, words + kLineCols, 0, kWholeBit + own_bits, kBits - own_bits);
      value = hn::BitCast(Floats(), whole);
    }
    return hn::MulSub(value, terms.scales[col / kLanes], terms.subtracted[col / kLanes]);
  }
};

// Calls body(place, line) for the next `inputs` inputs. A line is one input, or two if the factors are pairs.
template <int kBits, class Factor, class Body>
HWY_INLINE void for_each_line(BlockCursor& group, int inputs, const float* values, const Body& body) {
  constexpr int kLineInputs = kIsPair<Factor> ? 2 : 1;
  constexpr int kUnrolled = kWordBits / std::gcd(kBits, kWordBits);  // So many codes fill whole words.
  constexpr int kUnrolledWords = kUnrolled * kBits / kWordBits;
  const WeightFormat format = group.format;
  const Vec bias = splat(kBits == 4 ? 0 : kCodeBias + static_cast<float>(zero_of(format)));
  for (size_t first = 0, lines = inputs / kLineInputs; first < lines;) {
    group.advance();
    prefetch_run(group.scales + kPrefetchBytes, 2 * kWordLineBytes);
    GroupTerms terms;
#pragma GCC unroll 8
    for (int i = 0; i < kLineVectors; ++i) {
      terms.scales[i] = load_terms(format.blocks, group.scales, group.units, i * kLanes);
      terms.subtracted[i] =
          hn::MulAdd(bias, terms.scales[i],
                     format.has_offsets
                         ? load_terms(format.blocks, group.offsets,
                                      group.units == nullptr ? nullptr : group.units + kLineCols, i * kLanes)
                         : splat(0));
    }
    for (const uint32_t* codes = group.codes; codes < reinterpret_cast<const uint32_t*>(group.end);
         codes += kUnrolledWords * kLineCols, first += kUnrolled / kLineInputs) {
      prefetch_run(reinterpret_cast<const std::byte*>(codes) + kPrefetchBytes,
                   kUnrolledWords * kWordLineBytes);
#pragma GCC unroll 32
      for (int index = 0; index < kUnrolled; index += kLineInputs) {
        const BlockLine<kBits> line = {codes, values, terms, index};
        if constexpr (kIsPair<Factor>) {
          body(first + index / 2,
               RoundedPairLine<Factor, BlockLine<kBits>>{line, {codes, values, terms, index + 1}});
        } else {
          body(first + index, line);
        }
      }
    }
  }
}

template <int kBits, class Factor>
HWY_NOINLINE void decode_lines(BlockCursor& cursor, int inputs, const float* values, Factor* lines) {
  BlockCursor group = cursor;
  for_each_line<kBits, Factor>(group, inputs, values,
                               [&](size_t place, auto line) HWY_ATTR __attribute__((always_inline)) {
                                 copy_line(line, lines + place * kLineCols);
                               });
  cursor = group;
}

template <int kBits, class Factor>
HWY_NOINLINE void multiply_one_row(const Factor* in, BlockCursor group, int inputs, const float* values,
                                   float* sums) {
  RegisterBlock<1> block;
  block.load_from(sums, kLineCols);
  for_each_line<kBits, Factor>(group, inputs, values,
                               [&](size_t place, auto line) HWY_ATTR
                               __attribute__((always_inline)) { block.add(in + place, 0, line); });
  block.store_to(sums, kLineCols);
}

template <class Factor>
struct DecodedTerms {
  const Factor* in;
  size_t stride;
  const Factor* lines;
  int count;

  template <class Block>
  HWY_INLINE void add_to(Block& block, int first_row) const {
    for (int line = 0; line < count; ++line)
      block.add(in + first_row * stride + line, stride, WholeLine<Factor>{lines + line * kLineCols});
  }
};

template <class Body>
void with_bits(Coding coding, const Body& body) {
  if (bits_of(coding) == 4) return body(std::integral_constant<int, 4>());
  bits_of(coding) == 5 ? body(std::integral_constant<int, 5>()) : body(std::integral_constant<int, 6>());
}

template <class Factor>
void multiply(const FactorRows<Factor>& in, const Panel& panel, float* sums) {
  constexpr int kLineInputs = kIsPair<Factor> ? 2 : 1;
  const int inputs = panel.groups->ends.back();
  const float* values = panel.groups->nibble_values.data();
  BlockCursor group(panel.groups->format, panel.data);
  if (in.count == 1)
    return with_bits(panel.coding,
                     [&](auto bits) { multiply_one_row<bits()>(in.first, group, inputs, values, sums); });
  alignas(64) Factor lines[kStretchLines * kLineCols];
  for (int first = 0; first < inputs / kLineInputs; first += kStretchLines) {
    const int count = std::min(kStretchLines, inputs / kLineInputs - first);
    with_bits(panel.coding,
              [&](auto bits) { decode_lines<bits()>(group, count * kLineInputs, values, lines); });
    accumulate(in.count, sums, kLineCols, DecodedTerms<Factor>{in.first + first, in.stride, lines, count});
  }
}

void multiply_blocks(const InputRows& in, const Panel& panel, float* sums) { multiply(in, panel, sums); }

void multiply_block_pairs(const PairedRows& in, const Panel& panel, float* sums) {
  if_native([&]<class Factor>(Factor) { multiply<Factor>(in, panel, sums); });
}

void unpack_blocks(const Panel& panel, float* to) {
  constexpr int kStretchFloats = kStretchLines * kLineCols;
  const int inputs = panel.groups->ends.back();
  BlockCursor group(panel.groups->format, panel.data);
  for (int first = 0; first < inputs; first += kStretchLines, to += kStretchFloats) {
    with_bits(panel.coding, [&](auto bits) {
      decode_lines<bits()>(group, std::min(kStretchLines, inputs - first), panel.groups->nibble_values.data(),
                           to);
    });
  }
}

}  // namespace
}  // namespace lorafleet::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lorafleet::kernels::cpu {

HWY_EXPORT(multiply_blocks);
HWY_EXPORT(multiply_block_pairs);
HWY_EXPORT(unpack_blocks);

void multiply_blocks(const InputRows& in, const Panel& panel, float* sums) {
  HWY_DYNAMIC_DISPATCH(multiply_blocks)(in, panel, sums);
}

void multiply_blocks(const PairedRows& in, const Panel& panel, float* sums) {
  HWY_DYNAMIC_DISPATCH(multiply_block_pairs)(in, panel, sums);
}

void unpack_blocks(const Panel& panel, float* to) { HWY_DYNAMIC_DISPATCH(unpack_blocks)(panel, to); }

}  // namespace lorafleet::kernels::cpu
#endif
