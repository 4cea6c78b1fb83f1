// A block takes a row: it finds the scale, and then rounds.
#include <cfloat>

#include "kernels/cuda/device/fp8.cuh"
#include "kernels/cuda/device/launch.cuh"
#include "kernels/cuda/linear/rounded_rows.h"

namespace lorafleet::kernels::cuda {
namespace {

constexpr int kThreads = 256;

template <class T>
__device__ Floats smoothed(const RoundingArgs& args, int col) {
  Floats values = unpack<T>(eight_at(args.from, blockIdx.x, args.cols, col));
  if (args.change == nullptr) return values;
#pragma unroll
  for (int i = 0; i < 8; ++i)
    values.at[i] = (values.at[i] + args.change[col + i]) * args.change[args.cols + col + i];
  return values;
}

// A large Hadamard matrix is a grid of copies of the 8 x 8 matrix, some of them negated. So a thread adds up
// its block's inputs eight at a time, with those signs, and multiplies the sum by the 8 x 8 matrix.
template <class T>
__device__ Floats changed(const RoundingArgs& args, int col) {
  if (args.rotation == 0) return smoothed<T>(args, col);
  const int own = col % args.rotation;
  Floats sums = {};
  for (int other = 0; other < args.rotation; other += 8) {
    const Floats values = smoothed<T>(args, col - own + other);
    const float sign = __popc(own & other) % 2 == 0 ? 1 : -1;
#pragma unroll
    for (int i = 0; i < 8; ++i) sums.at[i] += sign * values.at[i];
  }
#pragma unroll
  for (int half = 1; half < 8; half *= 2) {
    const Floats before = sums;
#pragma unroll
    for (int i = 0; i < 8; ++i)
      sums.at[i] = before.at[i ^ half] + ((i & half) == 0 ? before.at[i] : -before.at[i]);
  }
  return sums;
}

// Of every four, the middle two change places.
__device__ uint2 codes_of(const Floats& values, bool is_fp8) {
  const float* at = values.at;
  const Floats ordered = {{at[0], at[2], at[1], at[3], at[4], at[6], at[5], at[7]}};
  if (is_fp8) return pack_fp8(ordered);
  unsigned words[2] = {};
#pragma unroll
  for (int i = 0; i < 8; ++i)
    words[i / 4] |= (static_cast<unsigned>(static_cast<int>(ordered.at[i])) & 0xff) << i % 4 * 8;
  return {words[0], words[1]};
}

// Magnitudes are compared as integers, so that a NaN is the largest and reaches the logits.
template <class T>
__device__ float largest_magnitude(const RoundingArgs& args) {
  __shared__ int of_warps[kThreads / kWarpSize];
  int largest = 0;
  for (int col = 8 * threadIdx.x; col < args.cols; col += 8 * kThreads) {
    const Floats values = changed<T>(args, col);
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
__global__ void __launch_bounds__(kThreads) round_row(const RoundingArgs args) {
  const bool is_fp8 = args.coding == Coding::kFp8;
  float scale = largest_magnitude<T>(args) / (is_fp8 ? kLargestFp8 : kLargestInt8);
  if (args.fixed_scale > 0 && isfinite(scale)) scale = args.fixed_scale;
  if (scale < FLT_MIN) scale = 1;
  if (args.scales != nullptr && threadIdx.x == 0) args.scales[blockIdx.x] = scale;
  for (int col = 8 * threadIdx.x; col < args.cols; col += 8 * kThreads) {
    Floats values = changed<T>(args, col);
    if (args.coding != Coding::kFloat) {
      for (float& value : values.at)
        value = is_fp8 ? value / scale : fminf(fmaxf(rintf(value / scale), -kLargestInt8 - 1), kLargestInt8);
      if (args.scales != nullptr) {
        reinterpret_cast<uint2*>(args.to + static_cast<int64_t>(blockIdx.x) * args.cols)[col / 8] =
            codes_of(values, is_fp8);
        continue;
      }
      if (is_fp8) values = unpack<T>(widen_fp8<T>(pack_fp8(values)));
      for (float& value : values.at) value *= scale;
    }
    eight_at(args.to, blockIdx.x, args.cols, col) = pack<T>(values);
  }
}

}  // namespace

void round_rows(const Queue& queue, int rows, const RoundingArgs& args) {
  with_type(queue, [&]<class T>(T) {
    launch(queue, round_row<T>, {.blocks = dim3(rows), .threads = kThreads}, args);
  });
}

}  // namespace lorafleet::kernels::cuda
