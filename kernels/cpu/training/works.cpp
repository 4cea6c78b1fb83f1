// The compiler turns each work's loops into vector code, once for each instruction set.
#ifndef LORAFLEET_KERNELS_CPU_WORKS_ONCE
#define LORAFLEET_KERNELS_CPU_WORKS_ONCE
#if defined(__x86_64__) && !defined(__clang__)
// glibc has vector forms of it, but its header says so only under -ffast-math.
#pragma omp declare simd notinbranch
extern "C" float expf(float) noexcept;
#endif
#endif

#include "kernels/cpu/training/works.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/training/works.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace lorafleet::kernels::cpu::HWY_NAMESPACE {
namespace {

struct OneThread {
  template <class Body>
  void each(int count, Body body) const {
#pragma omp simd
    for (int i = 0; i < count; ++i) body(i);
  }

  template <class Body>
  void each_apart(int count, Body body) const {
    for (int i = 0; i < count; ++i) body(*this, i);
  }

  template <class Term>
  float sum(int count, Term term) const {
    float total = 0;
#pragma omp simd reduction(+ : total)
    for (int i = 0; i < count; ++i) total += term(i);
    return total;
  }

  template <class Term>
  float highest(int count, Term term) const {
    float most = -INFINITY;
#pragma omp simd reduction(max : most)
    for (int i = 0; i < count; ++i) most = term(i) > most ? term(i) : most;
    return most;
  }
};

// Flattened, so that all of the work is compiled for this instruction set.
template <class Own>
HWY_FLATTEN void run_range(const Own& work, int begin, int end) {
  for (int item = begin; item < end; ++item) work.run(OneThread(), item);
}

template <class... Own>
void run_any(const std::variant<Own...>& work, int begin, int end) {
  ((std::holds_alternative<Own>(work) ? run_range(std::get<Own>(work), begin, end) : void()), ...);
}

}  // namespace

void run_items(const Work& work, int begin, int end) { run_any(work, begin, end); }

}  // namespace lorafleet::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lorafleet::kernels::cpu {

HWY_EXPORT(run_items);

void run_work(ThreadPool& threads, const Work& work) {
  constexpr int kTasksPerThread = 4;
  const int64_t items = std::visit([](const auto& own) { return own.items(); }, work);
  const int tasks = std::min<int64_t>(items, kTasksPerThread * threads.threads());
  threads.run(tasks, [&](int task, int /*thread*/) {
    HWY_DYNAMIC_DISPATCH(run_items)(work, items * task / tasks, items * (task + 1) / tasks);
  });
}

}  // namespace lorafleet::kernels::cpu
#endif
