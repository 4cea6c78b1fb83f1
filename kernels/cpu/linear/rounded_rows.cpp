// Integer products are exact, so their bits do not depend on the blocking. One instruction multiplies two
// 16-bit numbers in each lane, or four bytes with VNNI.
#include "kernels/cpu/linear/rounded_rows.h"

#include <algorithm>
#include <limits>

#include "kernels/cpu/linear/quantized.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/linear/rounded_rows.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/device/native_products.h"

HWY_BEFORE_NAMESPACE();
namespace lorafleet::kernels::cpu::HWY_NAMESPACE {
namespace {

using Integers = hn::RebindToSigned<Floats>;
using IntegerVec = hn::Vec<Integers>;

constexpr int kEight = InputGroups::kInputsAtOnce;
// So many products cannot overflow a sum, and their codes stay in the second-level cache.
constexpr int kIntegerStretch = 2048;
constexpr int kIntegerBlockRows = kLanes == 16 ? 8 : 6;

// Magnitudes are compared as integers, so that a NaN is the largest and reaches the logits.
float scale_of(const float* values, int count, float largest_code, float fixed) {
  IntegerVec largest = hn::Zero(Integers());
  for (int i = 0; i < count; i += kLanes)
    largest = hn::Max(largest, hn::BitCast(Integers(), hn::Abs(load(values + i))));
  const float scale = std::bit_cast<float>(hn::GetLane(hn::MaxOfLanes(Integers(), largest))) / largest_code;
  if (fixed > 0 && std::isfinite(scale)) return fixed;
  return scale < std::numeric_limits<float>::min() ? 1 : scale;
}

HWY_INLINE Vec steps_of(Vec values, float scale) {
  return hn::Min(hn::Max(hn::Div(values, splat(scale)), splat(-kLargestInt8 - 1)), splat(kLargestInt8));
}

void round_to_fp8(const float* from, int count, float fixed_scale, float* to) {
  const float scale = scale_of(from, count, kLargestFp8, fixed_scale);
  for (int first = 0; first < count; first += kLineCols) {
    uint8_t codes[kLineCols];
    for (int i = 0; i < kLineCols; ++i) codes[i] = fp8_code(from[first + i] / scale);
    for (int i = 0; i < kLineCols; i += kLanes)
      store(hn::Mul(hn::Mul(load_fp8_over_256<false>(codes + i), splat(256)), splat(scale)), to + first + i);
  }
}

void round_to_int8(const float* from, int count, float fixed_scale, float* to) {
  const float scale = scale_of(from, count, kLargestInt8, fixed_scale);
  for (int i = 0; i < count; i += kLanes)
    store(hn::Mul(hn::Round(steps_of(load(from + i), scale)), splat(scale)), to + i);
}

// Calls body(first, end, starts_group) for each stretch of inputs.
template <class Body>
HWY_INLINE void for_each_stretch(const InputGroups& groups, const Body& body) {
  int first = 0;
  for (const int end : groups.ends) {
    for (int next = first; next < end; next += kIntegerStretch)
      body(next, std::min(end, next + kIntegerStretch), next == first);
    first = end;
  }
}

// Which input lies at each place of an IntegerRow's words. It repeats after eight.
template <Coding kCoding, class Number>
constexpr auto kInputAt = [] {
  constexpr int kPerWord = sizeof(int32_t) / sizeof(Number);
  constexpr int kCodes = 32 / bits_of(kCoding);
  std::array<int32_t, kHalfLine> inputs = {};
  for (int place = 0; place < kHalfLine; ++place)
    inputs[place] =
        place / kCodes * kCodes + place % kPerWord * (kCodes / kPerWord) + place % kCodes / kPerWord;
  return inputs;
}();

template <Coding kCoding, class Number>
void make_integers(const float* from, const InputGroups& groups, IntegerRow& row) {
  const int32_t* order = kInputAt<kCoding, Number>.data();
  const hn::Rebind<Number, Floats> numbers;
  int32_t* total = row.totals;
  for_each_stretch(groups, [&](int first, int end, bool /*starts_group*/) HWY_ATTR {
    IntegerVec totals = hn::Zero(Integers());
    for (int i = first; i < end; i += kLanes) {
      Vec values;
      if constexpr (kLanes >= kEight) {
        values = hn::TableLookupLanes(load_up_to(from + i, end - i), hn::SetTableIndices(Floats(), order));
      } else {
        values =
            hn::GatherIndex(Floats(), from + i / kEight * kEight, hn::LoadU(Integers(), order + i % kEight));
      }
      const IntegerVec rounded = hn::NearestInt(steps_of(values, row.scale));
      totals = hn::Add(totals, rounded);
      hn::StoreU(hn::DemoteTo(numbers, rounded), numbers, reinterpret_cast<Number*>(row.words) + i);
    }
    *total++ = hn::GetLane(hn::SumOfLanes(Integers(), totals));
  });
}

// The codes are not negative.
HWY_INLINE IntegerVec add_pair_products(IntegerVec sum, IntegerVec codes, IntegerVec numbers) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  const hn::Repartition<int16_t, Integers> halves;
  IntegerVec unused = hn::Zero(Integers());
  sum = hn::ReorderWidenMulAccumulate(Integers(), hn::BitCast(halves, codes), hn::BitCast(halves, numbers),
                                      sum, unused);
  // Otherwise GCC puts off the additions, and runs out of registers for the products.
  asm("" : "+v"(sum.raw));
  return sum;
#else
  const auto low =
      hn::Mul(hn::And(codes, hn::Set(Integers(), 0xffff)), hn::ShiftRight<16>(hn::ShiftLeft<16>(numbers)));
  return hn::Add(sum, hn::Add(low, hn::Mul(hn::ShiftRight<16>(codes), hn::ShiftRight<16>(numbers))));
#endif
}

// Inputs [first, end) of one group.
struct IntegerStretch {
  const GroupHeader* header;
  const int32_t* codes;
  int first;
  int end;
  int index;
  size_t row_stride;  // Of IntegerRow::words.
  // The blocks take turns to prefetch what follows.
  const std::byte* ahead;
  size_t ahead_step;
};

// Two vectors of outputs, from `col` on.
template <Coding kCoding, class Number, int kRows>
HWY_INLINE void add_integer_block(IntegerStretch& stretch, std::span<const IntegerRow> rows, int col,
                                  float* sums) {
  if constexpr (kRows > 1) {
    if (rows.size() < kRows) return add_integer_block<kCoding, Number, kRows - 1>(stretch, rows, col, sums);
  }
  constexpr int kBits = bits_of(kCoding);
  constexpr int kPerWord = sizeof(int32_t) / sizeof(Number);
  constexpr int kShifts = 32 / kBits / kPerWord;
  constexpr uint32_t kMask = ((1U << kBits) - 1) * (kPerWord == 4 ? 0x1010101U : 0x10001U);
  IntegerVec block[2 * kRows];
#pragma GCC unroll 24
  for (IntegerVec& sum : block) sum = hn::Zero(Integers());
  const int32_t* line = stretch.codes + col;
  const std::byte* ahead = stretch.ahead;
  const int32_t* const end = rows.front().words + stretch.end / kPerWord;
  for (const int32_t* words = rows.front().words + stretch.first / kPerWord; words < end;
       words += kShifts, line += kLineCols, ahead += stretch.ahead_step) {
    prefetch(ahead);
    if constexpr (kLanes == 16) prefetch(ahead + stretch.ahead_step / 2);
#pragma GCC unroll 4
    for (int shift = 0; shift < kShifts; ++shift) {
      const auto codes_at = [&](int offset) HWY_ATTR {
        const IntegerVec all = hn::LoadU(Integers(), line + offset);
        return hn::And(shift == 0 ? all : hn::ShiftRightSame(all, shift * kBits),
                       hn::Set(Integers(), static_cast<int32_t>(kMask)));
      };
      const IntegerVec codes[2] = {codes_at(0), codes_at(kLanes)};
#pragma GCC unroll 24
      for (int i = 0; i < 2 * kRows; ++i) {
        const IntegerVec numbers = hn::Set(Integers(), words[i / 2 * stretch.row_stride + shift]);
        if constexpr (kPerWord == 4) {
          block[i] = add_byte_products(block[i], codes[i % 2], numbers);
        } else {
          block[i] = add_pair_products(block[i], codes[i % 2], numbers);
        }
      }
    }
  }
  stretch.ahead = ahead;
  const GroupHeader& header = *stretch.header;
  const auto zeros_at = [&](int output) HWY_ATTR {
    return hn::PromoteTo(Integers(), hn::LoadU(hn::Rebind<uint8_t, Floats>(), &header.zeros[output]));
  };
  const IntegerVec zeros[2] = {zeros_at(col), zeros_at(col + kLanes)};
  const Vec scales[2] = {load(&header.scales[col]), load(&header.scales[col + kLanes])};
  const int index = stretch.index;
#pragma GCC unroll 12
  for (int row = 0; row < kRows; ++row) {
    const IntegerVec total = hn::Set(Integers(), rows[row].totals[index]);
    const Vec scale = splat(rows[row].scale);
#pragma GCC unroll 2
    for (int half = 0; half < 2; ++half) {
      const Vec products =
          hn::ConvertTo(Floats(), hn::Sub(block[2 * row + half], hn::Mul(zeros[half], total)));
      float* to = sums + row * kLineCols + col + half * kLanes;
      store(hn::MulAdd(products, hn::Mul(scales[half], scale), load(to)), to);
    }
  }
}

template <Coding kCoding, class Number>
HWY_NOINLINE void multiply_codes(std::span<const IntegerRow> rows, size_t row_stride, const Panel& panel,
                                 float* sums) {
  constexpr size_t kLeastAheadBytes = 8192;
  const int row_count = static_cast<int>(rows.size());
  const int blocks = ceil_div(row_count, kIntegerBlockRows) * kLineCols / (2 * kLanes);
  IntegerStretch stretch = {.row_stride = row_stride,
                            .ahead_step = static_cast<size_t>(ceil_div(kLineCols * sizeof(int32_t), blocks))};
  const std::byte* next = panel.data;
  for_each_stretch(*panel.groups, [&](int first, int end, bool starts_group) HWY_ATTR {
    const size_t bytes = code_bytes(kCoding, end - first);
    const size_t ahead = blocks == 1 ? kLeastAheadBytes : std::max(bytes, kLeastAheadBytes);
    if (starts_group) {
      stretch.header = reinterpret_cast<const GroupHeader*>(next);
      prefetch_run(next + ahead, sizeof(GroupHeader));
      next += sizeof(GroupHeader);
    }
    stretch.codes = reinterpret_cast<const int32_t*>(next);
    stretch.first = first;
    stretch.end = end;
    stretch.ahead = next + ahead;
    for (int row = 0; row < row_count; row += kIntegerBlockRows) {
      for (int col = 0; col < kLineCols; col += 2 * kLanes) {
        add_integer_block<kCoding, Number, kIntegerBlockRows>(stretch, rows.subspan(row), col,
                                                              sums + row * kLineCols);
      }
    }
    next += bytes;
    ++stretch.index;
  });
}

// Calls body<kCoding, Number>().
template <class Body>
void with_integer_types(Coding coding, bool in_bytes, const Body& body) {
  const auto with_number = [&]<class Number>(Number) {
    coding == Coding::kInt4 ? body.template operator()<Coding::kInt4, Number>()
                            : body.template operator()<Coding::kInt8, Number>();
  };
  if constexpr (kMayBeNative) {
    if (in_bytes) return with_number(int8_t{});
  }
  with_number(int16_t{});
}

void take_integers(const float* from, const CpuMatrix& weight, bool in_bytes, IntegerRow& row) {
  const Panel& panel = weight.panels.front();
  row.scale = scale_of(from, weight.in, kLargestInt8, weight.input_scale);
  with_integer_types(panel.coding, in_bytes, [&]<Coding kCoding, class Number>() {
    make_integers<kCoding, Number>(from, *panel.groups, row);
  });
}

void multiply_integers(std::span<const IntegerRow> rows, size_t row_stride, bool in_bytes, const Panel& panel,
                       float* sums) {
  with_integer_types(panel.coding, in_bytes, [&]<Coding kCoding, class Number>() {
    multiply_codes<kCoding, Number>(rows, row_stride, panel, sums);
  });
}

}  // namespace
}  // namespace lorafleet::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lorafleet::kernels::cpu {
namespace {

HWY_EXPORT(round_to_fp8);
HWY_EXPORT(round_to_int8);
HWY_EXPORT(take_integers);
HWY_EXPORT(multiply_integers);

// It has room for an IntegerRow too, whose last vector may reach past its inputs.
size_t stride_for(int cols) { return odd_lines(round_up(cols, kLineCols)); }

}  // namespace

RoundedRows::RoundedRows(int capacity, int most_cols)
    : words_(capacity * stride_for(most_cols)), rows_(capacity) {}

void RoundedRows::begin(const CpuMatrix& weight) {
  weight_ = &weight;
  stride_ = stride_for(weight.in);
  in_integers_ =
      weight.input_coding == Coding::kInt8 && weight.has_one_format && weight.groups.front()->in_order;
}

void RoundedRows::take(const float* from, int row) {
  const int cols = weight_->in;
  std::vector<float> changed;
  if (const float* change = values_of(weight_->input_change.get());
      change != nullptr || weight_->input_rotation > 0) {
    changed.resize(round_up(cols, kLineCols));
    for (int col = 0; col < cols; ++col)
      changed[col] = change == nullptr ? from[col] : (from[col] + change[col]) * change[cols + col];
    rotate_blocks(std::span(changed).first(cols), weight_->input_rotation);
    from = changed.data();
  }
  if (weight_->input_coding == Coding::kFloat) {
    std::ranges::copy(changed, floats_of(row));
    return;
  }
  if (weight_->input_coding == Coding::kFp8)
    return HWY_DYNAMIC_DISPATCH(round_to_fp8)(from, cols, weight_->input_scale, floats_of(row));
  if (!in_integers_) {
    std::fill(floats_of(row) + cols, floats_of(row) + round_up(cols, kLineCols), 0.0F);
    return HWY_DYNAMIC_DISPATCH(round_to_int8)(from, cols, weight_->input_scale, floats_of(row));
  }
  rows_[row].words = &words_[row * stride_];
  rows_[row].totals = rows_[row].words + round_up(weight_->in, kLineCols) / 2 + kHalfLine;
  HWY_DYNAMIC_DISPATCH(take_integers)(from, *weight_, in_bytes_, rows_[row]);
}

void RoundedRows::multiply(RowRange rows, const Panel& panel, float* sums) const {
  HWY_DYNAMIC_DISPATCH(multiply_integers)(std::span(rows_).subspan(rows.first, rows.count), stride_,
                                          in_bytes_, panel, sums);
}

}  // namespace lorafleet::kernels::cpu
#endif
