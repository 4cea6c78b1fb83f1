// The epilogues that need no sum over a whole row: the KV write, the activation and the logits.
#include <bit>

#include "kernels/cuda/attention/kv_pages.cuh"
#include "kernels/cuda/linear/epilogue.cuh"

namespace lorafleet::kernels::cuda {
namespace {

constexpr int kThreads = 256;

__global__ void turn_row(const SlotsView slots, const RopeView rope) {
  const RowPlace place = slots.rows[blockIdx.x];
  const int element = threadIdx.x, half = rope.rotary_dim / 2;
  if (place.slot < 0) return;
  float sine = 0, cosine = 1;
  if (element < rope.rotary_dim) {
    const float frequency = rope.frequencies[slots.settings[place.slot].long_rope * half + element % half];
    const int position =
        rope.coordinates == nullptr
            ? place.position
            : rope.coordinates[3 * blockIdx.x +
                               static_cast<int>(rope.frequencies[2 * half + element % half])];
    sincosf(static_cast<float>(position) * frequency, &sine, &cosine);
    sine *= element < half ? -rope.factor : rope.factor;
    cosine *= rope.factor;
  }
  float* turns = rope.turns + static_cast<int64_t>(blockIdx.x) * 2 * rope.head_dim;
  turns[element] = cosine;
  turns[rope.head_dim + element] = sine;
}

// The values of the elements that a lane's own rotate with. `first` is the lane's first element in its head.
__device__ Floats partners_of(const Floats& values, int first, int rotary_dim) {
  const int half = rotary_dim / 2, lane = threadIdx.x % kWarpSize;
  Floats partners;
  if (half % 8 == 0) {
    const int from = lane + (first < half ? half : first < rotary_dim ? -half : 0) / 8;
#pragma unroll
    for (int i = 0; i < 8; ++i) partners.at[i] = __shfl_sync(kAllLanes, values.at[i], from);
    return partners;
  }
  __shared__ float exchange[8][kThreads];
#pragma unroll
  for (int i = 0; i < 8; ++i) exchange[i][threadIdx.x] = values.at[i];
  __syncwarp();
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const int own = first + i, partner = own + (own < half ? half : own < rotary_dim ? -half : 0);
    partners.at[i] = exchange[partner % 8][threadIdx.x - first / 8 + partner / 8];
  }
  return partners;
}

// A head takes 2^head_shift lanes, of which the last may be idle.
template <class T, bool kOwnNorms>
__global__ void __launch_bounds__(kThreads)
    store_heads(const SlotsView slots, const __grid_constant__ LinearResult result, const StoreKvArgs args,
                int head_shift, const HeadNorms own) {
  release_next();
  const KvView& kv = args.kv;
  const int row = blockIdx.x, thread = blockIdx.y * kThreads + threadIdx.x;
  const ResultRow<T> from(result, row);
  const RowPlace place = slots.rows[row];
  if (place.slot < 0) return;
  const int page =
      slots.pages[static_cast<int64_t>(place.slot) * slots.max_pages + (place.position >> kv.page_shift)];
  const int head = thread >> head_shift, first = 8 * (thread - (head << head_shift));
  const bool live = head < kv.heads + 2 * kv.kv_heads && first < kv.head_dim;
  const bool query_or_key = live && head < kv.heads + kv.kv_heads;
  const bool rotates = query_or_key && first < args.rope.rotary_dim;
  Floats cosines = {}, sines = {};
  if (rotates) {
    const float* turns = args.rope.turns + static_cast<int64_t>(row) * 2 * args.rope.head_dim + first;
    cosines = load_floats(turns), sines = load_floats(turns + args.rope.head_dim);
  }
  await_inputs();

  Floats values = live ? from.at_float32(head * kv.head_dim + first) : Floats{};
  if (args.query_norm != nullptr) {
    const float scale =
        rsqrtf(sum_lanes(sum_of_squares(values), 1 << head_shift) / kv.head_dim + args.epsilon);
    if (query_or_key) {
      const float* base = head < kv.heads ? args.query_norm : args.key_norm;
      const int site = head < kv.heads ? own.query_site : own.key_site;
      const Floats weights =
          load_floats(kOwnNorms ? own.extras.of(row).norm_weight(site, base, first) : base + first);
#pragma unroll
      for (int i = 0; i < 8; ++i) values.at[i] *= scale * weights.at[i];
    }
  }
  const Floats partners = partners_of(values, first, args.rope.rotary_dim);
  if (rotates) {
#pragma unroll
    for (int i = 0; i < 8; ++i) values.at[i] = values.at[i] * cosines.at[i] + partners.at[i] * sines.at[i];
  }

  if (!live) return;
  if (head < kv.heads) {
    eight_at(args.queries, row, kv.heads * kv.head_dim, head * kv.head_dim + first) = pack<T>(values);
  } else {
    store_in_kv<T>(kv, kv_index(kv, page, head - kv.heads, place.position) + first, values);
  }
}

template <class T>
__global__ void __launch_bounds__(kThreads)
    activate_row(const RowPlace* rows, const __grid_constant__ LinearResult result, const ActivateArgs args,
                 int row_blocks) {
  release_next();
  const int index = blockIdx.x / row_blocks,
            row = args.chosen_rows != nullptr ? args.chosen_rows[index] : index;
  const int col = 8 * (blockIdx.x % row_blocks * kThreads + threadIdx.x), cols = result.cols >> args.gated;
  const ResultRow<T> from(result, row);
  if (rows[row].slot < 0 || col >= cols) return;
  await_inputs();
  Floats values = from.at(col);
  const Floats up = args.gated ? from.at(cols + col) : Floats{{1, 1, 1, 1, 1, 1, 1, 1}};
  if (args.activation == model::Activation::kSilu) {
#pragma unroll
    for (int i = 0; i < 8; ++i) values.at[i] = silu(values.at[i]) * up.at[i];
  } else {
#pragma unroll
    for (int i = 0; i < 8; ++i) values.at[i] = activated(args.activation, values.at[i]) * up.at[i];
  }
  eight_at(args.out, row, cols, col) = pack<T>(values);
}

template <class T>
__global__ void add_to_row(const __grid_constant__ LinearResult result, float* logits, int stride) {
  const int col = 8 * (blockIdx.y * kThreads + threadIdx.x);
  if (col >= result.cols) return;
  float* y = logits + static_cast<int64_t>(blockIdx.x) * stride + col;
  Floats values = load_floats(y);
  store_floats(y, values += ResultRow<T>(result, blockIdx.x).additions(col));
}

__global__ void multiply_row(float multiplier, float cap, float* logits, int stride) {
  const int col = 8 * (blockIdx.y * kThreads + threadIdx.x);
  if (col >= stride) return;
  float* y = logits + static_cast<int64_t>(blockIdx.x) * stride + col;
  Floats values = times(multiplier, load_floats(y));
  for (float& value : values.at) value = cap == 0 ? value : capped(value, cap);
  store_floats(y, values);
}

template <class T>
__global__ void add_delta_to_row(const __grid_constant__ LinearResult result, int first_col, int end_col,
                                 uint16_t* y) {
  const int col = first_col + 8 * (blockIdx.y * kThreads + threadIdx.x);
  if (col >= end_col || result.row_parts[blockIdx.x] == 0) return;
  eight_at(y, blockIdx.x, result.cols, col) = pack<T>(ResultRow<T>(result, blockIdx.x).at(col));
}

template <class T>
__global__ void store_row(const __grid_constant__ LinearResult result, uint16_t* out) {
  const int col = 8 * (blockIdx.y * kThreads + threadIdx.x);
  if (col < result.cols)
    eight_at(out, blockIdx.x, result.cols, col) = pack<T>(ResultRow<T>(result, blockIdx.x).at(col));
}

Grid early_grid(dim3 blocks) {
  return {.blocks = blocks, .threads = kThreads, .start = Start::kEarly, .carve_out = kLinearCarveOut};
}

}  // namespace

void compute_turns(const Queue& queue, const SlotsView& slots, int rows, const RopeView& rope) {
  launch(queue, turn_row, {.blocks = dim3(rows), .threads = rope.head_dim}, slots, rope);
}

void store_kv(const Queue& queue, const SlotsView& slots, int rows, const LinearResult& result,
              const StoreKvArgs& args, const HeadNorms* own_norms) {
  const int head_shift = std::bit_width(static_cast<unsigned>(args.kv.head_dim / 8 - 1));
  const int threads = (args.kv.heads + 2 * args.kv.kv_heads) << head_shift;
  with_type(queue, [&]<class T>(T) {
    const auto kernel = own_norms != nullptr ? &store_heads<T, true> : &store_heads<T, false>;
    launch(queue, kernel, early_grid(dim3(rows, divide_up(threads, kThreads))), slots, result, args,
           head_shift, own_norms != nullptr ? *own_norms : HeadNorms{});
  });
}

void activate(const Queue& queue, const SlotsView& slots, int rows, const LinearResult& result,
              const ActivateArgs& args) {
  const int row_blocks = divide_up(result.cols >> args.gated, 8 * kThreads);
  with_type(queue, [&]<class T>(T) {
    launch(queue, activate_row<T>, early_grid(dim3(rows * row_blocks)), slots.rows, result, args, row_blocks);
  });
}

void multiply_logits(const Queue& queue, int rows, float multiplier, float cap, float* logits, int stride) {
  const Grid grid = {.blocks = dim3(rows, divide_up(stride, 8 * kThreads)), .threads = kThreads};
  launch(queue, multiply_row, grid, multiplier, cap, logits, stride);
}

void add_delta(const Queue& queue, int rows, LinearResult result, Range window) {
  auto* y = static_cast<uint16_t*>(result.y);
  result.bias = nullptr;
  const auto first = static_cast<int>(window.begin), cols = static_cast<int>(window.size);
  const Grid grid = {.blocks = dim3(rows, divide_up(cols, 8 * kThreads)), .threads = kThreads};
  with_type(queue,
            [&]<class T>(T) { launch(queue, add_delta_to_row<T>, grid, result, first, first + cols, y); });
}

void store_rows(const Queue& queue, int rows, const LinearResult& result, uint16_t* out) {
  const Grid grid = {.blocks = dim3(rows, divide_up(result.cols, 8 * kThreads)), .threads = kThreads};
  with_type(queue, [&]<class T>(T) { launch(queue, store_row<T>, grid, result, out); });
}

void add_to_logits(const Queue& queue, int rows, const LinearResult& result, float* logits, int stride) {
  const Grid grid = {.blocks = dim3(rows, divide_up(result.cols, 8 * kThreads)), .threads = kThreads};
  with_type(queue, [&]<class T>(T) { launch(queue, add_to_row<T>, grid, result, logits, stride); });
}

}  // namespace lorafleet::kernels::cuda
