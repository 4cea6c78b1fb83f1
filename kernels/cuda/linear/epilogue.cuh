// What the epilogues share: eight columns of a linear layer's result, sums and activations.
#pragma once

#include "kernels/cuda/device/launch.cuh"
#include "kernels/cuda/device/numbers.cuh"
#include "kernels/cuda/linear/epilogue.h"

namespace lorafleet::kernels::cuda {

__device__ inline Floats times(float factor, Floats values) {
#pragma unroll
  for (float& value : values.at) value *= factor;
  return values;
}

__device__ inline float sum_of_squares(const Floats& values) {
  float sum = 0;
  for (const float value : values.at) sum += value * value;
  return sum;
}

// May be made before await_inputs().
template <class T>
class ResultRow {
 public:
  __device__ ResultRow(const LinearResult& result, int row)
      : result_(result), row_(row), parts_(result.delta != nullptr ? result.row_parts[row] : 0) {}

  __device__ Floats at(int col) const {
    const uint4 y = eight_at(static_cast<const uint16_t*>(result_.y), row_, result_.cols, col);
    Floats values = additions(col);
    return values += unpack<T>(y);
  }

  __device__ Floats at_float32(int col) const {
    Floats values =
        load_floats(static_cast<const float*>(result_.y) + static_cast<int64_t>(row_) * result_.cols + col);
    return values += additions(col);
  }

  // The delta and the bias.
  __device__ Floats additions(int col) const {
    const int part = (col >= result_.part_ends[0]) + (col >= result_.part_ends[1]);
    Floats values =
        unpack<T>(parts_ >> part & 1 ? eight_at(result_.delta, row_, result_.cols, col) : uint4{});
    if (result_.bias != nullptr) values += load_floats(result_.bias + col);
    return values;
  }

 private:
  const LinearResult& result_;
  int row_;
  int parts_;
};

// The sum over each aligned run of `lanes` lanes, which is a power of two.
__device__ inline float sum_lanes(float value, int lanes) {
  for (int distance = lanes / 2; distance > 0; distance /= 2)
    value += __shfl_xor_sync(kAllLanes, value, distance);
  return value;
}

// `warp_sums` serves one call.
__device__ inline float sum_block(float value, float* warp_sums) {
  const int lane = threadIdx.x % kWarpSize;
  value = sum_lanes(value, kWarpSize);
  if (lane == 0) warp_sums[threadIdx.x / kWarpSize] = value;
  __syncthreads();
  return sum_lanes(lane < blockDim.x / kWarpSize ? warp_sums[lane] : 0, kWarpSize);
}

__device__ inline float activated(model::Activation activation, float x) {
  switch (activation) {
    case model::Activation::kSilu:
      return silu(x);
    case model::Activation::kGelu:
      return 0.5F * x * (1 + erff(x * 0.70710678F));
    case model::Activation::kGeluTanh:
      return 0.5F * x * (1 + tanhf(0.79788456F * (x + 0.044715F * x * x * x)));
    case model::Activation::kSigmoid:
      return sigmoid(x);
    default:
      return x < 0 ? 0 : x;
  }
}

// Unlike fminf and fmaxf, these comparisons keep a NaN.
__device__ inline float clamped_product(float gate, float up) {
  constexpr float kLimit = model::kClampLimit;
  gate = gate > kLimit ? kLimit : gate;
  up = up > kLimit ? kLimit : up < -kLimit ? -kLimit : up;
  return (up + 1) * gate * sigmoid(model::kClampedSlope * gate);
}

}  // namespace lorafleet::kernels::cuda
