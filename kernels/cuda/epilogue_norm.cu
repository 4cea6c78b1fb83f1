// The two kernels that end in a norm: the embedding, and the addition to the residual. A block takes a row.
#include <algorithm>

#include "kernels/cuda/epilogue.cuh"

namespace lorafleet::kernels::cuda {
namespace {

constexpr int kMaxThreads = 512;

// `warp_sums` serves one call.
__device__ float sum_block(float value, float* warp_sums) {
  const int lane = threadIdx.x % kWarpSize;
  value = sum_lanes(value, kWarpSize);
  if (lane == 0) warp_sums[threadIdx.x / kWarpSize] = value;
  __syncthreads();
  return sum_lanes(lane < blockDim.x / kWarpSize ? warp_sums[lane] : 0, kWarpSize);
}

// Stores residual = make(col), and its norm. A thread keeps its first eight columns in registers, and reads
// any others back.
template <class T, class Make>
__device__ void store_and_norm(const NormedResidual& to, Make make) {
  __shared__ float warp_sums[2][kMaxThreads / kWarpSize];
  float* residual = to.residual + static_cast<int64_t>(blockIdx.x) * to.cols;
  const int first_col = 8 * threadIdx.x, stride = 8 * blockDim.x;
  const bool live = first_col < to.cols;
  const Floats first_weights = live ? load_floats(to.weight + first_col) : Floats{};
  await_inputs();

  Floats first = {};
  for (int col = first_col; col < to.cols; col += stride) {
    const Floats values = make(col);
    store_floats(residual + col, values);
    if (col == first_col) first = values;
  }
  const auto mean_of = [&](float* scratch, auto term) {
    float sum = 0;
    for (int col = first_col; col < to.cols; col += stride) {
      const Floats values = col == first_col ? first : load_floats(residual + col);
#pragma unroll
      for (const float value : values.at) sum += term(value);
    }
    return sum_block(sum, scratch) / to.cols;
  };
  const float mean = to.bias != nullptr ? mean_of(warp_sums[0], [](float x) { return x; }) : 0;
  const float scale =
      rsqrtf(mean_of(warp_sums[1], [&](float x) { return (x - mean) * (x - mean); }) + to.epsilon);

  for (int col = first_col; col < to.cols; col += stride) {
    Floats values = col == first_col ? first : load_floats(residual + col);
    const Floats weights = col == first_col ? first_weights : load_floats(to.weight + col);
#pragma unroll
    for (int i = 0; i < 8; ++i) values.at[i] = (values.at[i] - mean) * scale * weights.at[i];
    if (to.bias != nullptr) values += load_floats(to.bias + col);
    eight_at(to.out, blockIdx.x, to.cols, col) = pack<T>(values);
  }
}

template <class T>
__global__ void __launch_bounds__(kMaxThreads) embed_row(const SlotsView slots, const uint16_t* tokens,
                                                         const uint16_t* positions, const NormedResidual to) {
  const RowPlace place = slots.rows[blockIdx.x];
  if (place.slot < 0) return;
  const model::Token token =
      slots.tokens[static_cast<int64_t>(place.slot) * slots.max_tokens + place.position];
  store_and_norm<T>(to, [&](int col) {
    Floats values = unpack<T>(eight_at(tokens, token, to.cols, col));
    if (positions != nullptr) values += unpack<T>(eight_at(positions, place.position, to.cols, col));
    return values;
  });
}

template <class T>
__global__ void __launch_bounds__(kMaxThreads, 2)
    add_row(const RowPlace* rows, const __grid_constant__ LinearResult result, const NormedResidual to) {
  release_next();
  const ResultRow<T> row(result, blockIdx.x);
  if (rows[blockIdx.x].slot < 0) return;
  store_and_norm<T>(to, [&](int col) {
    Floats values = load_floats(to.residual + static_cast<int64_t>(blockIdx.x) * to.cols + col);
    return values += row.at(col);
  });
}

int threads_for(int cols) { return std::min(kMaxThreads, divide_up(cols / 8, kWarpSize) * kWarpSize); }

}  // namespace

void embed_rows(const Queue& queue, const SlotsView& slots, int rows, const uint16_t* tokens,
                const uint16_t* positions, const NormedResidual& to) {
  with_type(queue, [&]<class T>(T) {
    launch(queue, embed_row<T>, {.blocks = dim3(rows), .threads = threads_for(to.cols)}, slots, tokens,
           positions, to);
  });
}

void add_and_norm(const Queue& queue, const SlotsView& slots, int rows, const LinearResult& result,
                  const NormedResidual& to) {
  const Grid grid = {.blocks = dim3(rows),
                     .threads = threads_for(to.cols),
                     .start = Start::kEarly,
                     .carve_out = kLinearCarveOut};
  with_type(queue, [&]<class T>(T) { launch(queue, add_row<T>, grid, slots.rows, result, to); });
}

}  // namespace lorafleet::kernels::cuda
