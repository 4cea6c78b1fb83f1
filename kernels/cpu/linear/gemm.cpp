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
constexpr int kStretchInputs = 128;

// The blocks of rows take turns to prefetch the next stretch, so memory stays busy while all of them compute.
template <class Element>
struct StretchTerms {
  const float* in;
  size_t in_stride;
  const Element* lines;
  int inputs;
  const std::byte* ahead;
  size_t ahead_step;

  template <class Block>
  HWY_INLINE void add_to(Block& block, int first_row) {
    const float* factors = in + first_row * in_stride;
    for (int input = 0; input < inputs; ++input, ahead += ahead_step) {
      prefetch(ahead);
      if constexpr (sizeof(Element) * kLineCols > kCacheLineBytes) prefetch(ahead + ahead_step / 2);
      block.add(factors + input, in_stride, WholeLine<Element>{lines + input * kLineCols});
    }
  }
};

template <class Element>
void multiply(const InputRows& in, int inputs, const Element* panel, float* sums) {
  const size_t ahead_step = ceil_div(sizeof(Element) * kLineCols, ceil_div(in.count, kBlockRows));
  for (int first = 0; first < inputs; first += kStretchInputs) {
    const Element* lines = panel + first * kLineCols;
    accumulate(in.count, sums, kLineCols,
               StretchTerms<Element>{
                   in.first + first, in.stride, lines, std::min(kStretchInputs, inputs - first),
                   reinterpret_cast<const std::byte*>(lines + kStretchInputs * kLineCols), ahead_step});
  }
}

void multiply_floats(const InputRows& in, const CpuMatrix& weight, const Panel& panel, float* sums) {
  with_element_type(weight.dtype, [&]<class Element>(Element) {
    multiply(in, weight.in, reinterpret_cast<const Element*>(panel.data), sums);
  });
}

const char* instruction_set() { return hwy::TargetName(HWY_TARGET); }

}  // namespace
}  // namespace lorafleet::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lorafleet::kernels::cpu {

HWY_EXPORT(multiply_floats);
HWY_EXPORT(instruction_set);

void multiply_panel(const InputRows& in, const CpuMatrix& weight, const Panel& panel, float* sums) {
  if (panel.coding != Coding::kFloat) return multiply_quantized(in, panel, sums);
  HWY_DYNAMIC_DISPATCH(multiply_floats)(in, weight, panel, sums);
}

const char* instruction_set() { return HWY_DYNAMIC_DISPATCH(instruction_set)(); }

}  // namespace lorafleet::kernels::cpu
#endif
