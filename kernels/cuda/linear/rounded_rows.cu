// A block takes a row: it finds the scale, and then rounds.
#include <cfloat>

#include "kernels/cuda/device/fp8.cuh"
#include "kernels/cuda/device/launch.cuh"
#include "kernels/cuda/linear/rounded_rows.h"

namespace lorafleet::kernels::cuda {
namespace {

constexpr int kThreads = 256;

// Magnitudes are compared as integers, so that a NaN is the largest and reaches the logits.
template <class T>
__device__ float largest_magnitude(const uint16_t* from, int cols) {
  __shared__ int of_warps[kThreads / kWarpSize];
  int largest = 0;
  for (int col = 8 * threadIdx.x; col < cols; col += 8 * kThreads) {
    const Floats values = unpack<T>(eight_at(from, blockIdx.x, cols, col));
    for (const float value : values.at) largest = max(largest, __float_as_int(value) & INT32_MAX);
  }
  for (int distance = kWarpSize / 2; distance > 0; distance /= 2)
    largest = max(largest, __shfl_xor_sync(kAllLanes, largest, distance));
  if (threadIdx.x % kWarpSize == 0) of_warps[threadIdx.x / kWarpSize] = largest;
  __syncthreads();
  for (const int of_warp : of_warps) largest = max(largest, of_warp);
  return __uint_as_float(largest);
}

template <class T>
__global__ void __launch_bounds__(kThreads)
    round_row(Coding coding, const uint16_t* from, int cols, uint16_t* to) {
  const float step = largest_magnitude<T>(from, cols) / (coding == Coding::kFp8 ? kLargestFp8 : kLargestInt8);
  const float scale = step < FLT_MIN ? 1 : step;
  for (int col = 8 * threadIdx.x; col < cols; col += 8 * kThreads) {
    Floats values = unpack<T>(eight_at(from, blockIdx.x, cols, col));
    for (float& value : values.at) value /= scale;
    if (coding == Coding::kFp8) values = unpack<T>(widen_fp8<T>(pack_fp8(values)));
    for (float& value : values.at) value = scale * (coding == Coding::kFp8 ? value : rintf(value));
    eight_at(to, blockIdx.x, cols, col) = pack<T>(values);
  }
}

}  // namespace

void round_rows(const Queue& queue, Coding coding, const uint16_t* from, int rows, int cols, uint16_t* to) {
  with_type(queue, [&]<class T>(T) {
    launch(queue, round_row<T>, {.blocks = dim3(rows), .threads = kThreads}, coding, from, cols, to);
  });
}

}  // namespace lorafleet::kernels::cuda
