// The kernels that end in a norm: the embedding, and the addition to the residual. A block takes a row.
#include <algorithm>

#include "kernels/cuda/linear/epilogue.cuh"

namespace lorafleet::kernels::cuda {
namespace {

constexpr int kMaxThreads = 512;

// Where eight of a row's norm weights and biases are.
struct BaseVectors {
  __device__ const float* weight(const float* base, int col) const { return base + col; }
  __device__ const float* bias(const float* base, int col) const { return base + col; }
};

struct OwnVectors {
  RowExtras extras;
  int site;

  __device__ const float* weight(const float* base, int col) const {
    return extras.norm_weight(site, base, col);
  }
  __device__ const float* bias(const float* base, int col) const { return extras.norm_bias(site, base, col); }
};

// Stores residual = make(col), and its norm. A thread keeps its first eight columns in registers, and reads
// any others back.
template <class T, class Vectors, class Make>
__device__ void store_and_norm(const NormedResidual& to, const Vectors& vectors, Make make) {
  __shared__ float warp_sums[2][kMaxThreads / kWarpSize];
  float* residual = to.residual + static_cast<int64_t>(blockIdx.x) * to.cols;
  const int first_col = 8 * threadIdx.x, stride = 8 * blockDim.x;
  const bool live = first_col < to.cols;
  const Floats first_weights = live ? load_floats(vectors.weight(to.weight, first_col)) : Floats{};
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
    const Floats weights = col == first_col ? first_weights : load_floats(vectors.weight(to.weight, col));
#pragma unroll
    for (int i = 0; i < 8; ++i) values.at[i] = (values.at[i] - mean) * scale * weights.at[i];
    if (to.bias != nullptr) values += load_floats(vectors.bias(to.bias, col));
    eight_at(to.out, blockIdx.x, to.cols, col) = pack<T>(values);
  }
}

__device__ model::Token token_at(const SlotsView& slots, const RowPlace& place) {
  return slots.tokens[static_cast<int64_t>(place.slot) * slots.max_tokens + place.position];
}

// A token that only an adapter has reads entry 0.
template <class T>
__device__ Floats base_embedding(const EmbeddingTables& tables, model::Token token, int cols, int col) {
  const int entry = tables.looked_up ? blockIdx.x : token < tables.vocab ? token : 0;
  return unpack<T>(eight_at(tables.tokens, entry, cols, col));
}

template <class T>
__global__ void __launch_bounds__(kMaxThreads)
    embed_row(const SlotsView slots, const EmbeddingTables tables, const NormedResidual to) {
  const RowPlace place = slots.rows[blockIdx.x];
  if (place.slot < 0) return;
  const model::Token token = token_at(slots, place);
  store_and_norm<T>(to, BaseVectors{}, [&](int col) {
    Floats values = base_embedding<T>(tables, token, to.cols, col);
    if (tables.positions != nullptr)
      values += unpack<T>(eight_at(tables.positions, place.position, to.cols, col));
    return times(to.multiplier, values);
  });
}

template <class T>
__device__ Floats changed_embedding(const EmbeddingTables& tables, const RowExtras& extras,
                                    model::Token token, int position, int cols, int col) {
  Floats values = base_embedding<T>(tables, token, cols, col);
  extras.change_embedding<T>(model::Embedding::kTokens, token, col, values.at);
  if (tables.positions != nullptr) {
    Floats learned = unpack<T>(eight_at(tables.positions, position, cols, col));
    extras.change_embedding<T>(model::Embedding::kPositions, position, col, learned.at);
    values += learned;
  }
  return values;
}

// A row that only pads the step has no extras.
template <class T>
__global__ void __launch_bounds__(kMaxThreads)
    embed_row_again(const SlotsView slots, const EmbeddingTables tables, const NormedResidual to,
                    const OwnNorm norm) {
  const RowExtras extras = norm.extras.of(blockIdx.x);
  if (!extras.any()) return;
  const RowPlace place = slots.rows[blockIdx.x];
  const model::Token token = token_at(slots, place);
  store_and_norm<T>(to, OwnVectors{extras, norm.site}, [&](int col) {
    return times(to.multiplier, changed_embedding<T>(tables, extras, token, place.position, to.cols, col));
  });
}

// `view` has no rows if no adapter of the step has extras.
template <class T>
__global__ void __launch_bounds__(kMaxThreads)
    embed_own_row(const SlotsView slots, const EmbeddingTables tables, const Range own,
                  const NormedResidual to, const ExtrasView view) {
  const RowPlace place = slots.rows[blockIdx.x];
  if (place.slot < 0) return;
  const RowExtras extras = view.rows != nullptr ? view.of(blockIdx.x) : RowExtras();
  const auto id = static_cast<int>(token_at(slots, place) - own.begin);
  for (int col = 8 * threadIdx.x; col < to.cols; col += 8 * blockDim.x) {
    Floats values = {};
    if (id >= 0 && id < own.size)
      values = times(to.multiplier, changed_embedding<T>(tables, extras, id, place.position, to.cols, col));
    store_floats(to.residual + static_cast<int64_t>(blockIdx.x) * to.cols + col, values);
  }
}

template <class T>
__global__ void __launch_bounds__(kMaxThreads) norm_row(const RowPlace* rows, const NormedResidual to) {
  if (rows[blockIdx.x].slot < 0) return;
  store_and_norm<T>(to, BaseVectors{}, [&](int col) {
    return load_floats(to.residual + static_cast<int64_t>(blockIdx.x) * to.cols + col);
  });
}

template <class T>
__global__ void __launch_bounds__(kMaxThreads) norm_row_again(const NormedResidual to, const OwnNorm norm) {
  const RowExtras extras = norm.extras.of(blockIdx.x);
  if (!extras.replaces_norm(norm.site)) return;
  store_and_norm<T>(to, OwnVectors{extras, norm.site}, [&](int col) {
    return load_floats(to.residual + static_cast<int64_t>(blockIdx.x) * to.cols + col);
  });
}

template <class T>
__global__ void __launch_bounds__(kMaxThreads, 2)
    add_row(const RowPlace* rows, const __grid_constant__ LinearResult result, const NormedResidual to) {
  release_next();
  const ResultRow<T> row(result, blockIdx.x);
  if (rows[blockIdx.x].slot < 0) return;
  store_and_norm<T>(to, BaseVectors{}, [&](int col) {
    Floats values = load_floats(to.residual + static_cast<int64_t>(blockIdx.x) * to.cols + col);
    return values += times(to.multiplier, row.at(col));
  });
}

int threads_for(int cols) { return std::min(kMaxThreads, divide_up(cols / 8, kWarpSize) * kWarpSize); }

}  // namespace

void embed_rows(const Queue& queue, const SlotsView& slots, int rows, const EmbeddingTables& tables,
                const NormedResidual& to) {
  with_type(queue, [&]<class T>(T) {
    launch(queue, embed_row<T>, {.blocks = dim3(rows), .threads = threads_for(to.cols)}, slots, tables, to);
  });
}

void embed_again(const Queue& queue, const SlotsView& slots, int rows, const EmbeddingTables& tables,
                 const NormedResidual& to, const OwnNorm& norm) {
  const Grid grid = {.blocks = dim3(rows), .threads = threads_for(to.cols)};
  with_type(queue, [&]<class T>(T) { launch(queue, embed_row_again<T>, grid, slots, tables, to, norm); });
}

void embed_own_rows(const Queue& queue, const SlotsView& slots, int rows, const EmbeddingTables& tables,
                    Range own, const NormedResidual& to, const ExtrasView* extras) {
  const Grid grid = {.blocks = dim3(rows), .threads = threads_for(to.cols)};
  const ExtrasView view = extras != nullptr ? *extras : ExtrasView{};
  with_type(queue, [&]<class T>(T) { launch(queue, embed_own_row<T>, grid, slots, tables, own, to, view); });
}

void norm_rows(const Queue& queue, const SlotsView& slots, int rows, const NormedResidual& to) {
  const Grid grid = {.blocks = dim3(rows), .threads = threads_for(to.cols)};
  with_type(queue, [&]<class T>(T) { launch(queue, norm_row<T>, grid, slots.rows, to); });
}

void norm_again(const Queue& queue, int rows, const NormedResidual& to, const OwnNorm& norm) {
  const Grid grid = {.blocks = dim3(rows), .threads = threads_for(to.cols)};
  with_type(queue, [&]<class T>(T) { launch(queue, norm_row_again<T>, grid, to, norm); });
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
