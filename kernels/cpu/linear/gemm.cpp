// Streams a panel through the first-level cache, a stretch of inputs at a time.
#include "kernels/cpu/linear/gemm.h"

#include <algorithm>

#include "kernels/cpu/linear/quantized.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/linear/gemm.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/device/register_block.h"

HWY_BEFORE_NAMESPACE();
namespace lorafleet::kernels::cpu::HWY_NAMESPACE {
namespace {

// Every block of rows reads the stretch again.
constexpr int kStretchLines = 128;

// The blocks of rows take turns to prefetch the next stretch, so memory stays busy while all of them compute.
template <class Factor, class Element>
struct StretchTerms {
  const Factor* in;
  size_t in_stride;
  const Element* lines;
  int count;
  const std::byte* ahead;
  size_t ahead_step;

  template <class Block>
  HWY_INLINE void add_to(Block& block, int first_row) {
    const Factor* factors = in + first_row * in_stride;
    for (int line = 0; line < count; ++line, ahead += ahead_step) {
      prefetch(ahead);
      if constexpr (sizeof(Element) * kLineCols > kCacheLineBytes) prefetch(ahead + ahead_step / 2);
      block.add(factors + line, in_stride, WholeLine<Element>{lines + line * kLineCols});
    }
  }
};

template <class Factor, class Element>
void multiply(const FactorRows<Factor>& in, int line_count, const Element* panel, float* sums) {
  const size_t ahead_step = ceil_div(sizeof(Element) * kLineCols, passes_for(in.count));
  const int stretch = ceil_div(line_count, ceil_div(line_count, kStretchLines));
  for (int first = 0; first < line_count; first += stretch) {
    const Element* lines = panel + first * kLineCols;
    accumulate(in.count, sums, kLineCols,
               StretchTerms<Factor, Element>{
                   in.first + first, in.stride, lines, std::min(stretch, line_count - first),
                   reinterpret_cast<const std::byte*>(lines + stretch * kLineCols), ahead_step});
  }
}

void multiply_floats(const InputRows& in, const CpuMatrix& weight, const Panel& panel, float* sums) {
  with_weight_type(weight.dtype, [&]<class Element>(Element) {
    multiply(in, weight.in, reinterpret_cast<const Element*>(panel.data), sums);
  });
}

void multiply_pairs(const PairedRows& in, const CpuMatrix& weight, const Panel& panel, float* sums) {
  if_native([&]<class Factor>(Factor) {
    multiply<Factor>(in, ceil_div(weight.in, 2), reinterpret_cast<const Factor*>(panel.data), sums);
  });
}

int rows_per_block() { return kTallRows; }

void round_lines_to_pairs(const float* from, size_t count, Pair* to) {
  if_native([&]<class Factor>(Factor) HWY_ATTR { round_all<Factor>(from, count, to); });
}

}  // namespace
}  // namespace lorafleet::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lorafleet::kernels::cpu {

HWY_EXPORT(multiply_floats);
HWY_EXPORT(multiply_pairs);
HWY_EXPORT(round_lines_to_pairs);
HWY_EXPORT(rows_per_block);

int rows_per_block() { return HWY_DYNAMIC_DISPATCH(rows_per_block)(); }

void multiply_panel(const InputRows& in, const CpuMatrix& weight, const Panel& panel, float* sums) {
  if (panel.coding != Coding::kFloat) return multiply_quantized(in, panel, sums);
  HWY_DYNAMIC_DISPATCH(multiply_floats)(in, weight, panel, sums);
}

void multiply_panel(const PairedRows& in, const CpuMatrix& weight, const Panel& panel, float* sums) {
  if (panel.coding != Coding::kFloat) return multiply_quantized(in, panel, sums);
  HWY_DYNAMIC_DISPATCH(multiply_pairs)(in, weight, panel, sums);
}

void round_lines_to_pairs(const float* from, size_t count, Pair* to) {
  HWY_DYNAMIC_DISPATCH(round_lines_to_pairs)(from, count, to);
}

}  // namespace lorafleet::kernels::cpu
#endif
