// What follows the experts' grouped products: the activation and the weighted sum.
#include "kernels/cuda/experts/experts.h"
#include "kernels/cuda/linear/epilogue.cuh"

namespace lorafleet::kernels::cuda {
namespace {

constexpr int kThreads = 128;

template <class T>
__device__ Floats biased(const Pairs& pairs, const uint16_t* y, const float* bias, int pair, int cols,
                         int col) {
  Floats values = unpack<T>(eight_at(y, pair, cols, col));
  if (bias != nullptr)
    values += load_floats(bias + static_cast<int64_t>(pairs.choices[pair].expert) * cols + col);
  return values;
}

template <class T>
__global__ void __launch_bounds__(kThreads)
    activate_pair(const Pairs pairs, model::Activation activation, const uint16_t* y, const float* bias,
                  int cols, uint16_t* out) {
  const int pair = blockIdx.x, col = 8 * (blockIdx.y * kThreads + threadIdx.x);
  if (col >= cols || pairs.choices[pair].expert < 0) return;
  Floats values = biased<T>(pairs, y, bias, pair, 2 * cols, col);
  const Floats up = biased<T>(pairs, y, bias, pair, 2 * cols, cols + col);
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    values.at[i] = activation == model::Activation::kClamped ? clamped_product(values.at[i], up.at[i])
                                                             : activated(activation, values.at[i]) * up.at[i];
  }
  eight_at(out, pair, cols, col) = pack<T>(values);
}

template <class T>
__global__ void __launch_bounds__(kThreads)
    add_up_row(const Pairs pairs, const uint16_t* y, const float* bias, const uint16_t* shared, int cols,
               uint16_t* out) {
  release_next();
  const int row = blockIdx.x, first = row * pairs.active, col = 8 * (blockIdx.y * kThreads + threadIdx.x);
  if (col >= cols || pairs.choices[first].expert == kPaddingRow) return;
  Floats sums = unpack<T>(shared != nullptr ? eight_at(shared, row, cols, col) : uint4{});
#pragma unroll 4
  for (int pair = first; pair < first + pairs.active; ++pair) {
    if (pairs.choices[pair].expert == kOnOtherRank) continue;
    const Floats values = biased<T>(pairs, y, bias, pair, cols, col);
#pragma unroll
    for (int i = 0; i < 8; ++i) sums.at[i] += pairs.choices[pair].weight * values.at[i];
  }
  eight_at(out, row, cols, col) = pack<T>(sums);
}

Grid grid_of(int rows, int cols) {
  return {.blocks = dim3(rows, divide_up(cols, 8 * kThreads)), .threads = kThreads};
}

}  // namespace

void activate_pairs(const Queue& queue, const Pairs& pairs, model::Activation activation, const uint16_t* y,
                    const float* bias, int cols, uint16_t* out) {
  const Grid grid = grid_of(pairs.rows * pairs.active, cols);
  with_type(queue, [&]<class T>(T) {
    launch(queue, activate_pair<T>, grid, pairs, activation, y, bias, cols, out);
  });
}

void add_up_pairs(const Queue& queue, const Pairs& pairs, const uint16_t* y, const float* bias,
                  const uint16_t* shared, int cols, uint16_t* out) {
  const Grid grid = grid_of(pairs.rows, cols);
  with_type(queue,
            [&]<class T>(T) { launch(queue, add_up_row<T>, grid, pairs, y, bias, shared, cols, out); });
}

}  // namespace lorafleet::kernels::cuda
