// A warp takes one item of a work.
#include "kernels/cuda/linear/epilogue.cuh"
#include "kernels/cuda/training/backward.h"

namespace lorafleet::kernels::cuda {
namespace {

constexpr int kWarps = 4;

struct OneLane {
  template <class Term>
  __device__ float sum(int count, Term term) const {
    float total = 0;
    for (int i = 0; i < count; ++i) total += term(i);
    return total;
  }
};

// A lane that has read a value waits for the others before any of them overwrites it.
struct OneWarp {
  template <class Body>
  __device__ void each(int count, Body body) const {
    __syncwarp();
    for (int i = threadIdx.x % kWarpSize; i < count; i += kWarpSize) body(i);
    __syncwarp();
  }

  template <class Body>
  __device__ void each_apart(int count, Body body) const {
    each(count, [&](int i) { body(OneLane(), i); });
  }

  template <class Term>
  __device__ float sum(int count, Term term) const {
    float total = 0;
    for (int i = threadIdx.x % kWarpSize; i < count; i += kWarpSize) total += term(i);
    return sum_lanes(total, kWarpSize);
  }

  template <class Term>
  __device__ float highest(int count, Term term) const {
    float most = -INFINITY;
    for (int i = threadIdx.x % kWarpSize; i < count; i += kWarpSize) most = fmaxf(most, term(i));
    for (int distance = kWarpSize / 2; distance > 0; distance /= 2)
      most = fmaxf(most, __shfl_xor_sync(kAllLanes, most, distance));
    return most;
  }
};

template <class Own>
__global__ void __launch_bounds__(kWarps* kWarpSize) run_item(const __grid_constant__ Own work, int items) {
  const int item = blockIdx.x * kWarps + threadIdx.x / kWarpSize;
  if (item < items) work.run(OneWarp(), item);
}

}  // namespace

void launch_work(const Queue& queue, const Work& work) {
  std::visit(
      [&]<class Own>(const Own& own) {
        if (own.items() == 0) return;
        launch(queue, run_item<Own>,
               {.blocks = dim3(divide_up(own.items(), kWarps)), .threads = kWarps * kWarpSize}, own,
               own.items());
      },
      work);
}

}  // namespace lorafleet::kernels::cuda
