// Attention for decode: a block's four warps take the same few queries, and a quarter of the keys each.
#include "kernels/cuda/attention/attention_splits.cuh"

namespace lorafleet::kernels::cuda {
namespace {

// Joins the warps' results in `records`, which is the ring, and stores them as the output or as a partial.
template <class T, int Dim>
__device__ void join_warps(const AttentionBlock& block, const Attended<Dim>& attended, float* records) {
  constexpr int kRecord = Dim + 8;
  static_assert(kAttentionWarps * kNarrowQueries * kRecord * sizeof(float) <= 3 * kTileKeys * Dim * 2);
  const int warp = threadIdx.x / kWarpSize, lane = threadIdx.x % kWarpSize;
  __syncthreads();
#pragma unroll
  for (int h = 0; h < 2; ++h) {
    const int query = lane / 4 + 8 * h;
    if (query >= block.unit.queries) break;
    auto* record = reinterpret_cast<float2*>(records + (warp * kNarrowQueries + query) * kRecord);
#pragma unroll
    for (int i = 0; i < Dim / 8; ++i)
      record[4 * i + lane % 4] = {attended.out[i][2 * h], attended.out[i][2 * h + 1]};
    if (lane % 4 == 0) record[Dim / 2] = {attended.highest[h], attended.weight[h]};
  }
  __syncthreads();

  const int head_dim = block.call.kv.head_dim, vectors = head_dim / 8;
  for (int i = threadIdx.x; i < block.unit.queries * vectors; i += kAttentionThreads) {
    const int query = i / vectors, col = i % vectors * 8;
    Joined joined;
#pragma unroll
    for (int w = 0; w < kAttentionWarps; ++w) {
      const float* record = records + (w * kNarrowQueries + query) * kRecord;
      joined.add(load_floats(record + col), *reinterpret_cast<const float2*>(record + Dim));
    }
    if (block.unit.splits == 1) {
      joined.store<T>(block, query, col);
      continue;
    }
    float* partial = partial_of(block, block.unit.split, query);
    store_floats(partial + col, joined.out);
    if (col == 0) *reinterpret_cast<float2*>(partial + head_dim) = {joined.highest, joined.weight};
  }
}

template <class T, int Dim, bool Fp8>
__global__ void __launch_bounds__(kAttentionThreads, Dim <= 128 ? 4 : 2)
    attend_split(const __grid_constant__ AttentionCall call) {
  uint4* ring = dynamic_shared();
  release_next();
  const int index = blockIdx.x / call.kv.kv_heads;
  const AttentionBlock block = {call, call.units[index], static_cast<int>(blockIdx.x % call.kv.kv_heads)};
  if (index >= *call.unit_count) return;

  const KeyRange keys = keys_of_split(block, block.end_of_keys(kNarrowQueries - 1));
  Attended<Dim> attended;
  attend<T, Dim, Fp8, 1>(block, 0, keys.begin, keys.end, ring, attended);

  join_warps<T>(block, attended, reinterpret_cast<float*>(ring));
  if (block.unit.splits > 1 && arrives_last(block)) join_splits<T>(block, call.kv.head_dim);
}

// Calls `body` with the kernel and its grid.
template <class Body>
void with_kernel(const Queue& queue, const KvView& kv, int units, Body body) {
  with_attention_form(queue, kv, [&]<class T, int Dim, bool Fp8>(AttentionForm<T, Dim, Fp8>) {
    body(attend_split<T, Dim, Fp8>, attention_grid(kv, units, Dim, /*carve_out=*/100));
  });
}

}  // namespace

void attend_narrow(const Queue& queue, const AttentionCall& call, int max_units) {
  with_kernel(queue, call.kv, max_units,
              [&](auto kernel, const Grid& grid) { launch(queue, kernel, grid, call); });
}

int resident_narrow_blocks(const Queue& queue, const KvView& kv) {
  int blocks = 0;
  with_kernel(queue, kv, 1, [&](auto kernel, const Grid& grid) { blocks = resident_blocks(kernel, grid); });
  return blocks;
}

}  // namespace lorafleet::kernels::cuda
