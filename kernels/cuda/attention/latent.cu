// The kernels around latent attention: the write of the latents, and the adapters' share of kv_up.
//
// With an adapter, kv_up is gain ⊙ W + Σ strength × scale × B A, whose B has the gain already. The shift of a
// key adds the same to all of a query's scores, so it is left out.
#include "kernels/cuda/attention/kv_pages.cuh"
#include "kernels/cuda/attention/latent.h"
#include "kernels/cuda/linear/epilogue.cuh"
#include "kernels/cuda/lora/row_loras.cuh"

namespace lorafleet::kernels::cuda {
namespace {

constexpr int kThreads = 128;

// Element `index` of a rotary part, rotated. `value_at` reads the part.
template <class Read>
__device__ float rotated(const LatentShape& shape, const RopeView& rope, int row, int index, Read value_at) {
  const int half = shape.rotary_dim / 2;
  const int pair = shape.interleaved ? index / 2 : index % half;
  const bool second = shape.interleaved ? index % 2 == 1 : index >= half;
  const int partner = shape.interleaved ? index ^ 1 : second ? pair : pair + half;
  const float* turns =
      rope.turns + static_cast<int64_t>(row) * 2 * rope.head_dim + pair + (second ? half : 0);
  return value_at(index) * turns[0] + value_at(partner) * turns[rope.head_dim];
}

// Columns [first_col, first_col + cols) of the row, normed. `store` takes eight, and their column.
template <class T, class Store>
__device__ void store_normed(const ResultRow<T>& from, int first_col, int cols, const RowExtras& extras,
                             int site, const float* weight, float epsilon, Store store) {
  __shared__ float warp_sums[kThreads / kWarpSize];
  float squares = 0;
  for (int col = 8 * threadIdx.x; col < cols; col += 8 * kThreads) {
    const Floats values = from.at_float32(first_col + col);
#pragma unroll
    for (const float value : values.at) squares += value * value;
  }
  const float scale = rsqrtf(sum_block(squares, warp_sums) / cols + epsilon);
  for (int col = 8 * threadIdx.x; col < cols; col += 8 * kThreads) {
    Floats values = from.at_float32(first_col + col);
    const Floats weights = load_floats(extras.norm_weight(site, weight, col));
#pragma unroll
    for (int i = 0; i < 8; ++i) values.at[i] *= scale * weights.at[i];
    store(values, col);
  }
}

// The grid is (rows, latents): the KV latent, and then the query's.
template <class T>
__global__ void __launch_bounds__(kThreads)
    store_latent(const SlotsView slots, const __grid_constant__ LinearResult result,
                 const StoreLatentsArgs args) {
  const LatentShape& shape = args.shape;
  const HeadNorms& own = args.own_norms;
  const int row = blockIdx.x;
  const RowPlace place = slots.rows[row];
  if (place.slot < 0) return;
  const ResultRow<T> from(result, row);
  const RowExtras extras = own.extras.rows != nullptr ? own.extras.of(row) : RowExtras();
  if (blockIdx.y == 1) {
    return store_normed(from, 0, shape.query_rank, extras, own.query_site, args.query_norm, args.epsilon,
                        [&](const Floats& values, int col) {
                          eight_at(args.query_latent, row, shape.query_rank, col) = pack<T>(values);
                        });
  }

  __shared__ float rotary[kMaxLatentRotaryDim];
  if (8 * threadIdx.x < shape.rotary_dim) {
    const Floats values = from.at_float32(shape.query_rank + shape.kv_rank + 8 * threadIdx.x);
#pragma unroll
    for (int i = 0; i < 8; ++i) rotary[8 * threadIdx.x + i] = values.at[i];
  }
  __syncthreads();
  const KvView& kv = args.kv;
  const int page =
      slots.pages[static_cast<int64_t>(place.slot) * slots.max_pages + (place.position >> kv.page_shift)];
  const auto store = [&, cached = kv_index(kv, page, 0, place.position)](const Floats& values, int col) {
    store_in_kv<T>(kv, cached + col, values);
  };
  if (8 * threadIdx.x < shape.rotary_dim) {
    Floats values;
#pragma unroll
    for (int i = 0; i < 8; ++i)
      values.at[i] =
          rotated(shape, args.rope, row, 8 * threadIdx.x + i, [&](int index) { return rotary[index]; });
    store(values, shape.kv_rank + 8 * threadIdx.x);
  }
  store_normed(from, shape.query_rank, shape.kv_rank, extras, own.key_site, args.kv_norm, args.epsilon,
               store);
}

// A thread takes eight elements of a row's queries. The grid is (rows, elements).
template <class T>
__global__ void __launch_bounds__(kThreads) split_query(const __grid_constant__ LatentHeads heads) {
  const LatentShape& shape = heads.shape;
  const int row = blockIdx.x, element = 8 * (blockIdx.y * kThreads + threadIdx.x);
  const int head = element / shape.head_dim(), col = element % shape.head_dim(),
            index = row * shape.heads + head;
  if (head >= shape.heads || heads.rows[row].slot < 0) return;
  Floats values = unpack<T>(eight_at(heads.queries, index, shape.head_dim(), col));
  if (col < shape.plain_dim) {
    Chunk gain, shift;
    if (heads.extras.rows != nullptr &&
        heads.extras.of(row).gain_and_shift(heads.site, shape.first_key_row(head) + col, gain, shift)) {
#pragma unroll
      for (int i = 0; i < 8; ++i) values.at[i] *= gain[i];
    }
    eight_at(heads.plain, index, shape.plain_dim, col) = pack<T>(values);
    return;
  }
  const uint16_t* rotary = heads.queries + static_cast<int64_t>(index) * shape.head_dim() + shape.plain_dim;
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    values.at[i] = rotated(shape, heads.rope, row, col - shape.plain_dim + i,
                           [&](int other) { return unpack_pair<T>(rotary[other]).x; });
  }
  eight_at(heads.absorbed, index, shape.cached_dim(), shape.kv_rank + col - shape.plain_dim) =
      pack<T>(values);
}

// A block of these two takes one head of one row.
template <class T>
__global__ void __launch_bounds__(kThreads) adapt_key(const __grid_constant__ LatentHeads heads) {
  const LatentShape& shape = heads.shape;
  const int64_t index = blockIdx.x;
  add_transposed_row_loras<T>(heads.loras, blockIdx.x / shape.heads, heads.entry,
                              heads.queries + index * shape.head_dim(),
                              shape.first_key_row(blockIdx.x % shape.heads), shape.plain_dim,
                              heads.absorbed + index * shape.cached_dim(), shape.kv_rank);
}

template <class T>
__global__ void __launch_bounds__(kThreads) adapt_value(const __grid_constant__ LatentHeads heads) {
  const LatentShape& shape = heads.shape;
  const int64_t index = blockIdx.x;
  const int row = blockIdx.x / shape.heads;
  const int first_out = shape.first_key_row(blockIdx.x % shape.heads) + shape.plain_dim;
  uint16_t* out = heads.out + index * shape.value_dim;
  for (int col = 8 * threadIdx.x; heads.extras.rows != nullptr && col < shape.value_dim;
       col += 8 * kThreads) {
    Chunk gain, shift;
    if (!heads.extras.of(row).gain_and_shift(heads.site, first_out + col, gain, shift)) continue;
    Floats values = unpack<T>(eight_at(out, 0, 0, col));
#pragma unroll
    for (int i = 0; i < 8; ++i) values.at[i] = gain[i] * values.at[i] + shift[i];
    eight_at(out, 0, 0, col) = pack<T>(values);
  }
  // The shrink's barriers come between that and its own writes.
  if (heads.loras.rows != nullptr) {
    add_row_loras<T>(heads.loras, row, heads.entry, heads.absorbed + index * shape.cached_dim(),
                     shape.kv_rank, first_out, shape.value_dim, out);
  }
}

}  // namespace

void store_latents(const Queue& queue, const SlotsView& slots, int rows, const LinearResult& result,
                   const StoreLatentsArgs& args) {
  const Grid grid = {.blocks = dim3(rows, args.shape.query_rank > 0 ? 2 : 1), .threads = kThreads};
  with_type(queue, [&]<class T>(T) { launch(queue, store_latent<T>, grid, slots, result, args); });
}

void split_queries(const Queue& queue, int rows, const LatentHeads& heads) {
  const Grid grid = {
      .blocks = dim3(rows, divide_up(heads.shape.heads * heads.shape.head_dim(), 8 * kThreads)),
      .threads = kThreads};
  with_type(queue, [&]<class T>(T) { launch(queue, split_query<T>, grid, heads); });
}

void adapt_keys(const Queue& queue, int rows, const LatentHeads& heads) {
  const Grid grid = {.blocks = dim3(rows * heads.shape.heads), .threads = kThreads};
  with_type(queue, [&]<class T>(T) { launch(queue, adapt_key<T>, grid, heads); });
}

void adapt_values(const Queue& queue, int rows, const LatentHeads& heads) {
  const Grid grid = {.blocks = dim3(rows * heads.shape.heads), .threads = kThreads};
  with_type(queue, [&]<class T>(T) { launch(queue, adapt_value<T>, grid, heads); });
}

}  // namespace lorafleet::kernels::cuda
