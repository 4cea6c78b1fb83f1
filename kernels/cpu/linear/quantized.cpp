// Multiplies by code - zero, which is exact even in bfloat16, and by the scale once a stretch of inputs. One
// block of rows decodes in registers; several share a stretch decoded into the first-level cache. The bits
// are the same.
#include "kernels/cpu/linear/quantized.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/linear/quantized.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/device/register_block.h"

HWY_BEFORE_NAMESPACE();
namespace lorafleet::kernels::cpu::HWY_NAMESPACE {
namespace {

constexpr int kStretchLines = 128;
constexpr int kAtOnce = InputGroups::kInputsAtOnce;
constexpr size_t kPrefetchBytes = 4096;

HWY_INLINE Vec fp4_values(hn::Vec<Words> codes) {
#if HWY_TARGET <= HWY_AVX3
  return hn::TableLookupLanes(load(kFp4Values.data()), hn::IndicesFromVec(Floats(), codes));
#else
  // Read as normal floats, the two smallest magnitudes are 0.5 and 0.75 in place of 0 and 0.5.
  const auto magnitude = hn::ShiftLeft<22>(hn::And(codes, hn::Set(Words(), 7)));
  const Vec normal = hn::BitCast(Floats(), hn::Add(magnitude, hn::BitCast(Words(), splat(0.5F))));
  const Vec sign = hn::BitCast(Floats(), hn::ShiftLeft<28>(codes));
  return hn::CopySignToAbs(hn::Min(normal, hn::MulSub(normal, splat(2), splat(1))), sign);
#endif
}

// Input `index` of the kAtOnce whose codes start at `codes`.
template <Coding kCoding>
struct CodedLine {
  const std::byte* codes;
  const Vec* zeros;  // [32 / kLanes]
  int index;

  HWY_INLINE VecPair at(int col) const { return {decode(col), decode(col + kHalfLine)}; }

  HWY_INLINE Vec decode(int col) const {
    if constexpr (kCoding == Coding::kFp8) {
      return load_fp8_over_256<false>(codes + index * kLineCols + col);
    } else if constexpr (kCoding == Coding::kFp4) {
      const auto words =
          hn::ShiftRightSame(hn::LoadU(Words(), reinterpret_cast<const uint32_t*>(codes) + col), 4 * index);
      return fp4_values(hn::And(words, hn::Set(Words(), 15)));
    } else {
      // Under the exponent of 2^(23 - bit), a code at that bit of the mantissa counts whole numbers.
      constexpr int kBits = bits_of(kCoding);
      const int bit = index * kBits % 16;
      auto words =
          hn::LoadU(Words(), reinterpret_cast<const uint32_t*>(codes) + index * kBits / 32 * kLineCols + col);
      if (index * kBits % 32 >= 16) words = hn::ShiftRight<16>(words);
      const Vec power = splat(static_cast<float>(1 << (23 - bit)));
      const auto biased =
          hn::OrAnd(hn::BitCast(Words(), power), words, hn::Set(Words(), ((1U << kBits) - 1) << bit));
      return hn::Sub(hn::BitCast(Floats(), biased), hn::Add(power, zeros[col / kLanes]));
    }
  }
};

// Up to kStretchLines of one group. A line is one input, or two if the factors are pairs.
template <Coding kCoding, class Factor>
class Stretch {
 public:
  using In = FactorRows<Factor>;
  static constexpr int kLineInputs = kIsPair<Factor> ? 2 : 1;

  HWY_INLINE Stretch(const GroupHeader& header, const std::byte* codes, std::span<const int> inputs)
      : header_(header), codes_(codes), inputs_(inputs) {}

  template <int kRows>
  HWY_INLINE void add_straight(const In& in, float* sums) const {
    if constexpr (kRows > 1) {
      if (in.count < kRows) return add_straight<kRows - 1>(in, sums);
    }
    RegisterBlock<kRows> block;
    for_each_line([&](int place, auto line) HWY_ATTR __attribute__((always_inline)) {
      block.add(in.first + factor_at(place), in.stride, line);
    });
    block.add_scaled_to(sums, header_.scales.data(), kUnit);
  }

  HWY_INLINE void add_decoded(const In& in, float* sums) const {
    alignas(64) Factor lines[kStretchLines * kLineCols];
    for_each_line([&](int place, auto line) HWY_ATTR
                  __attribute__((always_inline)) { copy_line(line, lines + place * kLineCols); });
    for_each_block(in.count, Decoded{*this, in, lines, sums});
  }

 private:
  static constexpr float kUnit = kCoding == Coding::kFp8 ? 256 : 1;

  HWY_INLINE int factor_at(int place) const { return kIsPair<Factor> ? first_pair_ + place : inputs_[place]; }

  template <class Body>
  HWY_INLINE void for_each_line(const Body& body) const {
    Vec zeros[kLineCols / kLanes];
#pragma GCC unroll 8
    for (int col = 0; col < kLineCols; col += kLanes) {
      const auto bytes = hn::LoadU(hn::Rebind<uint8_t, Floats>(), &header_.zeros[col]);
      zeros[col / kLanes] = hn::ConvertTo(Floats(), hn::PromoteTo(hn::RebindToSigned<Floats>(), bytes));
    }
    constexpr size_t kStep = code_bytes(kCoding, kAtOnce);
    using Line = CodedLine<kCoding>;
    const std::byte* codes = codes_;
    for (int first = 0; first < std::ssize(inputs_) / kLineInputs;
         first += kAtOnce / kLineInputs, codes += kStep) {
      prefetch_run(codes + kPrefetchBytes, kStep);
#pragma GCC unroll 8
      for (int index = 0; index < kAtOnce; index += kLineInputs) {
        if constexpr (kIsPair<Factor>) {
          body(first + index / 2, PairedLine<Line>{{codes, zeros, index}, {codes, zeros, index + 1}});
        } else {
          body(first + index, Line{codes, zeros, index});
        }
      }
    }
  }

  struct Decoded {
    const Stretch& stretch;
    const In& in;
    const Factor* lines;
    float* sums;

    template <class Block>
    HWY_INLINE void run(Block& block, int first_row) const {
      const Factor* factors = in.first + first_row * in.stride;
      const int count = static_cast<int>(stretch.inputs_.size()) / kLineInputs;
      for (int place = 0; place < count; ++place)
        block.add(factors + stretch.factor_at(place), in.stride,
                  WholeLine<Factor>{lines + place * kLineCols});
      block.add_scaled_to(sums + first_row * kLineCols, stretch.header_.scales.data(), kUnit);
    }
  };

  const GroupHeader& header_;
  const std::byte* codes_;
  std::span<const int> inputs_;
  int first_pair_ = inputs_.front() / 2;
};

template <Coding kCoding, class Factor>
HWY_NOINLINE void multiply(const FactorRows<Factor> in, const Panel& panel, float* sums) {
  // With more, the sums and the decoding's constants no longer fit the registers.
  constexpr int kStraightRows = std::max(1, kBlockRows / 2);
  using Own = Stretch<kCoding, Factor>;
  const std::byte* next = panel.data;
  int first = 0;
  for (const int end : panel.groups->ends) {
    const auto& header = *reinterpret_cast<const GroupHeader*>(next);
    prefetch_run(next + kPrefetchBytes, sizeof(GroupHeader));
    next += sizeof(GroupHeader);
    while (first < end) {
      const int count = std::min(kStretchLines * Own::kLineInputs, end - first);
      const Own stretch(header, next, std::span(panel.groups->inputs).subspan(first, count));
      in.count <= kStraightRows ? stretch.template add_straight<kStraightRows>(in, sums)
                                : stretch.add_decoded(in, sums);
      next += code_bytes(kCoding, count);
      first += count;
    }
  }
}

template <class Factor>
void multiply_any(const FactorRows<Factor>& in, const Panel& panel, float* sums) {
  if (panel.coding == Coding::kFp8) return multiply<Coding::kFp8>(in, panel, sums);
  if (panel.coding == Coding::kInt8) return multiply<Coding::kInt8>(in, panel, sums);
  if (panel.coding == Coding::kFp4) return multiply<Coding::kFp4>(in, panel, sums);
  multiply<Coding::kInt4>(in, panel, sums);
}

void multiply_quantized(const InputRows& in, const Panel& panel, float* sums) {
  multiply_any(in, panel, sums);
}

void multiply_quantized_pairs(const PairedRows& in, const Panel& panel, float* sums) {
  if_native([&]<class Factor>(Factor) { multiply_any<Factor>(in, panel, sums); });
}

}  // namespace
}  // namespace lorafleet::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lorafleet::kernels::cpu {

HWY_EXPORT(multiply_quantized);
HWY_EXPORT(multiply_quantized_pairs);

void multiply_quantized(const PairedRows& in, const Panel& panel, float* sums) {
  if (panel.groups->format.in_blocks()) return multiply_blocks(in, panel, sums);
  HWY_DYNAMIC_DISPATCH(multiply_quantized_pairs)(in, panel, sums);
}

void multiply_quantized(const InputRows& in, const Panel& panel, float* sums) {
  if (panel.groups->format.in_blocks()) return multiply_blocks(in, panel, sums);
  HWY_DYNAMIC_DISPATCH(multiply_quantized)(in, panel, sums);
}

}  // namespace lorafleet::kernels::cpu
#endif
