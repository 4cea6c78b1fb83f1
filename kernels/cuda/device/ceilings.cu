// Times a kernel that only reads, and one that only multiplies, on random data.
#include <algorithm>
#include <array>
#include <chrono>

#include "kernels/cuda/device/ceilings.h"
#include "kernels/cuda/device/fill.h"
#include "kernels/cuda/device/instructions.cuh"
#include "kernels/cuda/device/launch.cuh"
#include "kernels/cuda/linear/gemm.h"

namespace lorafleet::kernels::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kThreadVectors = 8;

__global__ void read_all(uint4* values) {
  const uint4* from = values + size_t{kThreads} * kThreadVectors * blockIdx.x + threadIdx.x;
  unsigned bits = 0;
#pragma unroll
  for (int i = 0; i < kThreadVectors; ++i) {
    const uint4 value = load_once(from + i * kThreads);
    bits |= value.x | value.y | value.z | value.w;
  }
  if (bits == 0) values->x = 0;  // Keeps the loads.
}

// The median of a few rounds, each long enough to hide its launch and its wait.
template <class Issue>
double seconds_of(cudaStream_t stream, Issue issue) {
  constexpr int kCalls = 8;
  std::array<double, 5> rounds = {};
  for (double& seconds : rounds) {
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < kCalls; ++i) issue();
    wait_for(stream);
    seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / kCalls;
  }
  std::sort(rounds.begin(), rounds.end());
  return rounds[rounds.size() / 2];
}

}  // namespace

double measure_read_bytes_per_second() {
  const Stream stream = make_stream();
  const Queue queue = {stream.get()};
  const DeviceArray<uint16_t> values(size_t{1} << 31);
  fill_random(queue, values.data(), static_cast<int64_t>(values.size()), 1, 0);
  const Grid grid = {.blocks = dim3(values.size() / (8 * kThreads * kThreadVectors)), .threads = kThreads};
  return 2.0 * values.size() / seconds_of(queue.stream, [&] {
           launch(queue, read_all, grid, reinterpret_cast<uint4*>(values.data()));
         });
}

double measure_flops_per_second() {
  constexpr int kSide = 8192;
  constexpr int64_t kElements = int64_t{kSide} * kSide;
  const Stream stream = make_stream();
  const Queue queue = {stream.get()};
  const DeviceArray<uint16_t> values(3 * kElements);
  uint16_t* data = values.data();
  fill_random(queue, data, 2 * kElements, 1, 0);
  Gemm gemm(queue.dtype);
  return 2.0 * kSide * kElements / seconds_of(queue.stream, [&] {
           gemm.run(queue.stream, {kSide, kSide, kSide, kSide, queue.dtype}, data, data + kElements,
                    data + 2 * kElements);
         });
}

}  // namespace lorafleet::kernels::cuda
