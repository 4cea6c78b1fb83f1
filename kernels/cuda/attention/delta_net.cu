// The convolution, and the update of the state. A block of the state stays in registers for a whole run: four
// neighbouring lanes share a column, so no position needs a barrier.
#include "kernels/cuda/attention/delta_net.h"
#include "kernels/cuda/linear/epilogue.cuh"

namespace lorafleet::kernels::cuda {
namespace {

constexpr int kColumnLanes = kDeltaKeyStep / 4;
constexpr int kThreads = model::kStateCols * kColumnLanes;
constexpr int kMaxKeySteps = kMaxDeltaKeyDim / kDeltaKeyStep;

template <class T>
__device__ float number_at(const NumberColumns& columns, int row, int col) {
  return unpack_pair<T>(
             columns.data[static_cast<int64_t>(row) * columns.stride + columns.order.place_of(col)])
      .x;
}

// One of a key head's inputs to the convolution.
template <class T>
__device__ float input_at(const DeltaCall& call, int row, int key_head, int channel) {
  const int size = call.shape.key_dim, values = call.shape.channels() - 2 * size;
  if (channel >= 2 * size) return number_at<T>(call.values, row, key_head * values + channel - 2 * size);
  return number_at<T>(channel < size ? call.queries : call.keys, row, key_head * size + channel % size);
}

__device__ float* block_at(const DeltaCall& call, int slot, int block) {
  const StateView& state = call.state;
  const int index = state.first_block + block;
  const int64_t page =
      call.slots.pages[static_cast<int64_t>(slot) * call.slots.max_pages + index / state.blocks_per_page];
  return state.pool + page * state.page_floats + index % state.blocks_per_page * state.layout.block_floats;
}

__device__ float& kept_input(const DeltaCall& call, int slot, int position, int key_head, int channel) {
  const model::StateLayout& layout = call.state.layout;
  const int kept = call.shape.taps - 1,
            index = (key_head * kept + position % kept) * call.shape.channels() + channel;
  return block_at(call, slot,
                  layout.matrix_blocks + index / layout.block_floats)[index % layout.block_floats];
}

// The grid is (rows, key heads). A slot has one run a step, so the rows before a row with its slot are its
// run's.
template <class T>
__global__ void __launch_bounds__(kThreads) convolve_row(const __grid_constant__ DeltaCall call) {
  static_assert(kThreads >= kMaxDeltaKeyDim);
  __shared__ float warp_sums[2][kThreads / kWarpSize];
  const model::DeltaNet& shape = call.shape;
  const int row = blockIdx.x, key_head = blockIdx.y, channels = shape.channels();
  const RowPlace place = call.slots.rows[row];
  if (place.slot < 0) return;
  const auto convolved = [&](int channel) {
    float sum = 0;
    for (int back = min(shape.taps - 1, place.position); back >= 0; --back) {
      const bool in_run = back <= row && call.slots.rows[row - back].slot == place.slot;
      const float input = in_run ? input_at<T>(call, row - back, key_head, channel)
                                 : kept_input(call, place.slot, place.position - back, key_head, channel);
      sum += call.convolution[((key_head + 1) * shape.taps - 1 - back) * channels + channel] * input;
    }
    return silu(sum);
  };

  float* out = call.convolved + (static_cast<int64_t>(row) * shape.key_heads + key_head) * channels;
  for (int part = 0; part < 2; ++part) {
    const int channel = part * shape.key_dim + threadIdx.x;
    const float value = threadIdx.x < shape.key_dim ? convolved(channel) : 0;
    const float squares = sum_block(value * value, warp_sums[part]) + model::kDeltaEpsilon;
    if (threadIdx.x < shape.key_dim)
      out[channel] = value * rsqrtf(part == 0 ? squares * shape.key_dim : squares);
  }
  for (int channel = 2 * shape.key_dim + threadIdx.x; channel < channels; channel += kThreads)
    out[channel] = convolved(channel);
  for (int own = threadIdx.x; own < shape.group(); own += kThreads) {
    const int head = key_head * shape.group() + own;
    const float decay = number_at<T>(call.decays, row, head) + call.decay_bias[head];
    const float softplus = (decay < 0 ? 0 : decay) + log1pf(expf(-fabsf(decay)));
    reinterpret_cast<float2*>(call.factors)[row * shape.value_heads + head] = {
        expf(-call.rates[head] * softplus), sigmoid(number_at<T>(call.writes, row, head))};
  }
}

template <class T>
__device__ void keep_last_inputs(const DeltaCall& call, const DeltaRun& run, const RowPlace& first,
                                 int key_head) {
  for (int i = max(0, run.rows - (call.shape.taps - 1)); i < run.rows; ++i) {
    for (int channel = threadIdx.x; channel < call.shape.channels(); channel += kThreads)
      kept_input(call, first.slot, first.position + i, key_head, channel) =
          input_at<T>(call, run.first_row + i, key_head, channel);
  }
}

__device__ float4 multiply_add(const float4& a, const float4& b, const float4& c) {
  return {a.x * b.x + c.x, a.y * b.y + c.y, a.z * b.z + c.z, a.w * b.w + c.w};
}

__device__ float4 four_times(float value) { return {value, value, value, value}; }

__device__ float sum_of_column(const float4& sums) {
  return sum_lanes(sums.x + sums.y + sums.z + sums.w, kColumnLanes);
}

// The grid is (runs, the blocks of the matrices). A block lies as [key step][thread][4].
template <class T>
__global__ void __launch_bounds__(kThreads) update_block(const __grid_constant__ DeltaCall call) {
  const model::DeltaNet& shape = call.shape;
  const DeltaRun run = call.runs[blockIdx.x];
  if (run.rows == 0) return;
  const RowPlace first = call.slots.rows[run.first_row];
  const int blocks_per_head = call.state.layout.blocks_per_head, head = blockIdx.y / blocks_per_head;
  const int key_head = head / shape.group(), steps = shape.key_dim / kDeltaKeyStep;
  const int col = blockIdx.y % blocks_per_head * model::kStateCols + threadIdx.x / kColumnLanes,
            lane = threadIdx.x % kColumnLanes;
  if (blockIdx.y % (blocks_per_head * shape.group()) == 0) keep_last_inputs<T>(call, run, first, key_head);

  float4* block = reinterpret_cast<float4*>(block_at(call, first.slot, blockIdx.y)) + threadIdx.x;
  float4 state[kMaxKeySteps];
#pragma unroll
  for (int i = 0; i < kMaxKeySteps; ++i)
    state[i] = i < steps && first.position > 0 ? block[i * kThreads] : float4{};

  for (int row = run.first_row; row < run.first_row + run.rows; ++row) {
    const float* inputs =
        call.convolved + (static_cast<int64_t>(row) * shape.key_heads + key_head) * shape.channels();
    const float4* query = reinterpret_cast<const float4*>(inputs) + lane;
    const float2 factors = reinterpret_cast<const float2*>(call.factors)[row * shape.value_heads + head];
    const float value =
        col < shape.value_dim ? inputs[2 * shape.key_dim + head % shape.group() * shape.value_dim + col] : 0;
    float4 key[kMaxKeySteps];
    float4 sums = {};
#pragma unroll
    for (int i = 0; i < kMaxKeySteps; ++i) {
      key[i] = i < steps ? query[(steps + i) * kColumnLanes] : float4{};
      state[i] = multiply_add(state[i], four_times(factors.x), {});
      sums = multiply_add(key[i], state[i], sums);
    }
    const float4 change = four_times(factors.y * (value - sum_of_column(sums)));
    sums = {};
#pragma unroll
    for (int i = 0; i < kMaxKeySteps; ++i) {
      state[i] = multiply_add(key[i], change, state[i]);
      if (i < steps) sums = multiply_add(query[i * kColumnLanes], state[i], sums);
    }
    const float out = sum_of_column(sums);
    if (lane == 0 && col < shape.value_dim)
      call.out[(static_cast<int64_t>(row) * shape.value_heads + head) * shape.value_dim + col] =
          pack_pair<T>(out, 0);
  }
#pragma unroll
  for (int i = 0; i < kMaxKeySteps; ++i) {
    if (i < steps) block[i * kThreads] = state[i];
  }
}

}  // namespace

void convolve_rows(const Queue& queue, const DeltaCall& call, int rows) {
  const Grid grid = {.blocks = dim3(rows, call.shape.key_heads), .threads = kThreads};
  with_type(queue, [&]<class T>(T) { launch(queue, convolve_row<T>, grid, call); });
}

void update_states(const Queue& queue, const DeltaCall& call, int runs) {
  const Grid grid = {.blocks = dim3(runs, call.state.layout.matrix_blocks), .threads = kThreads};
  with_type(queue, [&]<class T>(T) { launch(queue, update_block<T>, grid, call); });
}

}  // namespace lorafleet::kernels::cuda
