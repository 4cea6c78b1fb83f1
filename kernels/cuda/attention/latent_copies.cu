// The copies around expanded latent attention. A block takes one position or one row, unless said otherwise.
#include "kernels/cuda/attention/kv_pages.cuh"
#include "kernels/cuda/attention/latent_expanded.h"
#include "kernels/cuda/device/launch.cuh"
#include "kernels/cuda/lora/row_loras.cuh"

namespace lorafleet::kernels::cuda {
namespace {

constexpr int kThreads = 128;

template <class T>
__global__ void __launch_bounds__(kThreads)
    gather_position(const __grid_constant__ Expansion to, const KvView cached, const int* pages) {
  const LatentShape& shape = to.from.shape;
  const int position = blockIdx.x, col = 8 * threadIdx.x;
  if (col >= shape.cached_dim()) return;
  uint4 values = {};
  if (position < to.positions) {
    const int64_t index = kv_index(cached, pages[position >> cached.page_shift], 0, position) + col;
    values = cached.in_fp8 ? widen_fp8<T>(static_cast<const uint2*>(cached.layer)[index / 8])
                           : static_cast<const uint4*>(cached.layer)[index / 8];
  }
  (col < shape.kv_rank ? eight_at(to.latents, position, shape.kv_rank, col)
                       : eight_at(to.rotary, position, shape.rotary_dim, col - shape.kv_rank)) = values;
}

// A thread takes 8 inputs of one rank of A, and 8 ranks of one output of B.
template <class T>
__global__ void __launch_bounds__(kThreads)
    unpack_pass(const __grid_constant__ Expansion own, int wanted, const PlainLora to) {
  using model::kTileRanks;
  const LatentShape& shape = own.from.shape;
  const int thread = blockIdx.x * kThreads + threadIdx.x;
  const int group = thread % kRowPassGroups, out = thread / kRowPassGroups;
  const int rank_in_group = out % kTileRanks, col = out / kTileRanks * 8;
  const bool in_a = col < shape.kv_rank, in_b = out < shape.first_key_row(own.kv.heads);
  uint4 a = {};
  Floats b = {};
  int index = 0;
  for_each_pass(own.from.loras, own.first_row, own.from.entry, [&](const RowPass& pass) {
    if (index++ != wanted || group >= pass.groups) return;
    if (in_a) a = __ldg(pass.a_at(group, col) + 4 * rank_in_group);
    if (!in_b) return;
    const auto* words = reinterpret_cast<const uint32_t*>(
        pass.b_at(group, shape.first_key_row(own.first_head) + out / 4 * 4));
#pragma unroll
    for (int pair = 0; pair < 4; ++pair) {
      const float2 two = unpack_pair<T>(__ldg(words + 4 * pair + out % 4));
      b.at[2 * pair] = two.x * pass.scale;
      b.at[2 * pair + 1] = two.y * pass.scale;
    }
  });
  if (in_a) eight_at(to.a, group * kTileRanks + rank_in_group, shape.kv_rank, col) = a;
  if (in_b) eight_at(to.b, out, kRowPassRanks, group * kTileRanks) = pack<T>(b);
}

// The first blocks also take a row's queries.
__global__ void __launch_bounds__(kThreads) spread_position(const __grid_constant__ Expansion own) {
  const LatentShape& shape = own.from.shape;
  const KvView& kv = own.kv;
  const int position = blockIdx.x, page = position >> kv.page_shift, outs = shape.first_key_row(1);
  for (int i = 8 * threadIdx.x; i < kv.heads * kv.head_dim; i += 8 * kThreads) {
    const int head = i / kv.head_dim, col = i % kv.head_dim, index = position * kv.heads + head;
    const int rotary_col = col - shape.plain_dim;
    auto* to = static_cast<uint4*>(kv.layer);
    to[(kv_index(kv, page, head, position) + col) / 8] =
        rotary_col < 0 ? eight_at(own.products, index, outs, col)
                       : eight_at(own.rotary, position, shape.rotary_dim, rotary_col);
    to[(kv_index(kv, page, kv.heads + head, position) + col) / 8] =
        col < shape.value_dim ? eight_at(own.products, index, outs, shape.plain_dim + col) : uint4{};
    if (position >= own.rows) continue;
    const int query = (own.first_row + position) * shape.heads + own.first_head + head;
    eight_at(own.queries, index, kv.head_dim, col) =
        rotary_col < 0 ? eight_at(own.from.plain, query, shape.plain_dim, col)
                       : eight_at(own.from.absorbed, query, shape.cached_dim(), shape.kv_rank + rotary_col);
  }
}

__global__ void __launch_bounds__(kThreads) collect_row(const __grid_constant__ Expansion own) {
  const LatentShape& shape = own.from.shape;
  for (int i = 8 * threadIdx.x; i < own.kv.heads * shape.value_dim; i += 8 * kThreads) {
    const int row = blockIdx.x, head = i / shape.value_dim, col = i % shape.value_dim;
    eight_at(own.from.out, (own.first_row + row) * shape.heads + own.first_head + head, shape.value_dim,
             col) = eight_at(own.queries, row * own.kv.heads + head, own.kv.head_dim, col);
  }
}

}  // namespace

void gather_latents(const Queue& queue, const Expansion& expansion, const KvView& cached, const int* pages,
                    int padded_positions) {
  static_assert(kMaxKvRank + kMaxLatentRotaryDim <= 8 * kThreads);
  const Grid grid = {.blocks = dim3(padded_positions), .threads = kThreads};
  with_type(queue, [&]<class T>(T) { launch(queue, gather_position<T>, grid, expansion, cached, pages); });
}

void unpack_lora(const Queue& queue, const Expansion& expansion, int pass, const PlainLora& to) {
  const LatentShape& shape = expansion.from.shape;
  const int items = std::max(shape.kv_rank, shape.first_key_row(expansion.kv.heads));
  const Grid grid = {.blocks = dim3(divide_up(items * kRowPassGroups, kThreads)), .threads = kThreads};
  with_type(queue, [&]<class T>(T) { launch(queue, unpack_pass<T>, grid, expansion, pass, to); });
}

void spread_heads(const Queue& queue, const Expansion& expansion) {
  launch(queue, spread_position, {.blocks = dim3(expansion.positions), .threads = kThreads}, expansion);
}

void collect_heads(const Queue& queue, const Expansion& expansion) {
  launch(queue, collect_row, {.blocks = dim3(expansion.rows), .threads = kThreads}, expansion);
}

}  // namespace lorafleet::kernels::cuda
