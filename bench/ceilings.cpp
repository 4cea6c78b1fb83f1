// A loop that only reads and one that only multiplies, in the widest vectors that the processor has.
#include "bench/ceilings.h"

#include <chrono>
#include <functional>
#include <thread>
#include <vector>

#include "base/error.h"
#include "kernels/cpu/device/processor.h"
#include "kernels/cuda/device/ceilings.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "bench/ceilings.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/device/native_products.h"

HWY_BEFORE_NAMESPACE();
namespace lorafleet::bench::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
namespace cpu = kernels::cpu::HWY_NAMESPACE;

// Reads eight streams at once, as a GEMM does: one alone leaves the prefetcher idle. Returns the bytes read.
double read_all(const float* values, size_t count, float* result) {
  constexpr size_t kStreams = 8;
  const hn::ScalableTag<float> floats;
  const size_t length = count / kStreams;
  auto total = hn::Zero(floats);
  for (size_t i = 0; i + hn::Lanes(floats) <= length; i += hn::Lanes(floats)) {
    auto sum = hn::Zero(floats);
#pragma GCC unroll 8
    for (size_t stream = 0; stream < kStreams; ++stream)
      sum += hn::LoadU(floats, values + stream * length + i);
    total += sum;
  }
  *result = hn::GetLane(hn::SumOfLanes(floats, total));
  return static_cast<double>(count * sizeof(float));
}

// Enough independent chains to hide the latency of each. Returns the operations done.
template <class Factor>
double multiply_chains(const float* values, float* result) {
  constexpr int kChains = cpu::kIsPair<Factor> ? 24 : 12;
  constexpr int kRounds = 1 << 22;
  const hn::ScalableTag<float> floats;
  const auto half = hn::Set(floats, values[0] / 2);
  decltype(hn::Zero(floats)) chains[kChains];
  for (int i = 0; i < kChains; ++i) chains[i] = hn::Set(floats, values[i] + static_cast<float>(i));
  for (int round = 0; round < kRounds; ++round) {
#pragma GCC unroll 24
    for (auto& chain : chains) chain = cpu::multiply_add<Factor>(half, half, chain);
  }
  for (const auto& chain : chains) *result += hn::GetLane(hn::SumOfLanes(floats, chain));
  return (cpu::kIsPair<Factor> ? 4.0 : 2.0) * kChains * kRounds * static_cast<double>(hn::Lanes(floats));
}

double multiply_often(bool paired, const float* values, float* result) {
  double operations = 0;
  const auto multiply = [&]<class Factor>(Factor) { operations = multiply_chains<Factor>(values, result); };
  paired ? cpu::if_native(multiply) : multiply(float{});
  return operations;
}

}  // namespace lorafleet::bench::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lorafleet::bench {
namespace {

HWY_EXPORT(read_all);
HWY_EXPORT(multiply_often);

// The best of a few rounds. `work` returns how much its thread did.
double rate_of(int threads, const std::function<double(int)>& work) {
  double best = 0;
  for (int round = 0; round < 7; ++round) {
    std::vector<double> amounts(threads);
    std::vector<std::jthread> workers;
    workers.reserve(threads);
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < threads; ++i) workers.emplace_back([&, i] { amounts[i] = work(i); });
    workers.clear();
    const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
    best = std::max(best, amounts[0] * threads / seconds.count());
  }
  return best;
}

}  // namespace

Ceilings measure_cpu(int threads, DType dtype) {
  const bool paired = dtype == DType::kBfloat16 && kernels::cpu::has_pair_products();
  const std::vector<float> values(size_t{1} << 27, 1);  // 512 MiB, which few caches hold.
  const size_t share = values.size() / threads;
  std::vector<float> results(threads);
  return {
      rate_of(threads,
              [&](int i) { return HWY_DYNAMIC_DISPATCH(read_all)(&values[i * share], share, &results[i]); }),
      rate_of(threads, [&](int i) {
        return HWY_DYNAMIC_DISPATCH(multiply_often)(paired, values.data(), &results[i]);
      })};
}

Ceilings measure_gpu() {
#ifdef LORAFLEET_CUDA
  return {kernels::cuda::measure_read_bytes_per_second(), kernels::cuda::measure_flops_per_second()};
#else
  throw InputError("this build has no CUDA back end");
#endif
}

}  // namespace lorafleet::bench
#endif
