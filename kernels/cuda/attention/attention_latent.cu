// Attention over cached latents, which are both the keys and, without their rotary part, the values; and
// attention with large heads, which is the same but for values of their own (`Apart`) and no rotary part.
//
// A block takes 16 queries. Their 576 elements are too many for one warp's registers, so each warp takes a
// quarter of the columns: it copies those of every key, scores them, and keeps their weighted sums. The warps
// add up their scores through shared memory, and each then makes the same softmax.
#include "kernels/cuda/attention/attention_splits.cuh"

namespace lorafleet::kernels::cuda {
namespace {

constexpr int kOwnLatents = kMaxKvRank / kAttentionWarps;
constexpr int kOwnRotary = kMaxLatentRotaryDim / kAttentionWarps;
constexpr int kOwnVectors = (kOwnLatents + kOwnRotary) / 8;
constexpr int kKeyPitch = kOwnVectors | 1;  // Odd, which spreads eight keys over all banks.

template <bool Apart>
struct LatentShared {
  static constexpr int kStages = Apart ? 2 : 3;

  uint4 ring[kAttentionWarps][kStages][Apart ? 2 : 1][kChunkKeys * kKeyPitch];
  float4 scores[2][kAttentionWarps][2][kWarpSize];  // Turns alternate, which saves a barrier.
};

// Where one of this warp's vectors starts in a cached position or a query; -1 if the model's are too short.
__device__ int col_of(const AttentionCall& call, int kv_rank, int vector) {
  const int warp = threadIdx.x / kWarpSize, own = 8 * vector;
  const int col =
      own < kOwnLatents ? warp * kOwnLatents + own : kv_rank + warp * kOwnRotary + own - kOwnLatents;
  return col < (own < kOwnLatents ? kv_rank : call.kv.head_dim) ? col : -1;
}

// Positions outside `keys` are never read, since they may be NaN.
template <bool Fp8, int Parts>
__device__ void fetch_latents(const AttentionBlock& block, int kv_rank, KeyRange keys, int first_key,
                              uint4 (&to)[Parts][kChunkKeys * kKeyPitch]) {
  const AttentionCall& call = block.call;
  const KvView& kv = call.kv;
  for (int part = 0; part < Parts && first_key < keys.end; ++part) {
    const int page = call.slots.pages[static_cast<int64_t>(block.unit.slot) * call.slots.max_pages +
                                      (first_key >> kv.page_shift)];
    const int64_t from = kv_index(kv, page, part * kv.kv_heads + block.kv_head, first_key);
#pragma unroll
    for (int turn = 0; turn < kChunkKeys * kOwnVectors / kWarpSize; ++turn) {
      const int item = turn * kWarpSize + threadIdx.x % kWarpSize, key = item / kOwnVectors;
      const int col = col_of(call, kv_rank, item % kOwnVectors);
      fetch_from_kv<Fp8>(to[part] + key * kKeyPitch + item % kOwnVectors, kv,
                         from + key * kv.head_dim + max(col, 0),
                         col >= 0 && first_key + key >= keys.begin && first_key + key < keys.end);
    }
  }
  end_copy_group();
}

// Each thread widens what it fetched.
template <class T, int Parts>
__device__ void widen_latents(uint4 (&fetched)[Parts][kChunkKeys * kKeyPitch]) {
  for (auto& part : fetched) {
#pragma unroll 1
    for (int item = threadIdx.x % kWarpSize; item < kChunkKeys * kOwnVectors; item += kWarpSize)
      widen_in_place<T>(part[item / kOwnVectors * kKeyPitch + item % kOwnVectors]);
  }
}

__device__ void add_up_scores(float (&scores)[2][4], float4 (&shared)[kAttentionWarps][2][kWarpSize]) {
  const int lane = threadIdx.x % kWarpSize;
#pragma unroll
  for (int n = 0; n < 2; ++n)
    shared[threadIdx.x / kWarpSize][n][lane] = {scores[n][0], scores[n][1], scores[n][2], scores[n][3]};
  __syncthreads();
#pragma unroll
  for (int n = 0; n < 2; ++n) {
    float4 total = {};
#pragma unroll
    for (const auto& of_warp : shared) {
      const float4 part = of_warp[n][lane];
      total = {total.x + part.x, total.y + part.y, total.z + part.z, total.w + part.w};
    }
    scores[n][0] = total.x, scores[n][1] = total.y, scores[n][2] = total.z, scores[n][3] = total.w;
  }
}

template <class T, bool Apart, bool Fp8>
__device__ void attend_own_columns(const AttentionBlock& block, int kv_rank,
                                   Attended<kOwnLatents>& attended) {
  constexpr int kStages = LatentShared<Apart>::kStages;
  auto& shared = *reinterpret_cast<LatentShared<Apart>*>(dynamic_shared());
  const AttentionCall& call = block.call;
  const int lane = threadIdx.x % kWarpSize, g = lane / 4, t = lane % 4;
  auto& ring = shared.ring[threadIdx.x / kWarpSize];
  const KeyRange keys = keys_of_split(block, block.position_of(kNarrowQueries - 1) + 1);
  const int first_key = keys.begin / kChunkKeys * kChunkKeys;
#pragma unroll
  for (int stage = 0; stage < kStages - 1; ++stage)
    fetch_latents<Fp8>(block, kv_rank, keys, first_key + stage * kChunkKeys, ring[stage]);

  unsigned queries[kOwnVectors][2];
#pragma unroll
  for (int i = 0; i < 2 * kOwnVectors; ++i) {
    const int query = g + i % 2 * 8, col = col_of(call, kv_rank, i / 2);
    const bool live = query < block.unit.queries && col >= 0;
    queries[i / 2][i % 2] =
        live ? reinterpret_cast<const unsigned*>(call.queries + block.offset_of(query) + col)[t] : 0;
  }
  const int positions[2] = {block.position_of(g), block.position_of(g + 8)};
  const unsigned window = call.window > 0 ? call.window : INT32_MAX;

  for (int first = first_key, turn = 0; first < keys.end; first += kChunkKeys, ++turn) {
    await_copies<kStages - 2>();
    if constexpr (Fp8) widen_latents<T>(ring[turn % kStages]);
    __syncwarp();
    fetch_latents<Fp8>(block, kv_rank, keys, first + (kStages - 1) * kChunkKeys,
                       ring[(turn + kStages - 1) % kStages]);
    const uint4* chunk = ring[turn % kStages][0];
    const uint4* values = ring[turn % kStages][Apart ? 1 : 0];

    float scores[2][4] = {};
#pragma unroll
    for (int i = 0; i < kOwnVectors; i += 2) {
      if (col_of(call, kv_rank, i) < 0) continue;
      const uint4 q = {queries[i][0], queries[i][1], queries[i + 1][0], queries[i + 1][1]};
      const uint4 k = load_fragments(chunk + (lane / 16 * 8 + lane % 8) * kKeyPitch + i + lane / 8 % 2);
      multiply_16<T>(scores[0], q, k.x, k.y);
      multiply_16<T>(scores[1], q, k.z, k.w);
    }
    add_up_scores(scores, shared.scores[turn % 2]);
    scale_scores(call, scores);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int key = first + i / 4 * 8 + 2 * t + i % 2;
      const bool seen =
          key >= keys.begin && key < keys.end && static_cast<unsigned>(positions[i / 2 % 2] - key) < window;
      if (!seen) scores[i / 4][i % 4] = -INFINITY;
    }
    weigh_scores(scores, attended);

    const uint4 weights = {pack_pair<T>(scores[0][0], scores[0][1]), pack_pair<T>(scores[0][2], scores[0][3]),
                           pack_pair<T>(scores[1][0], scores[1][1]),
                           pack_pair<T>(scores[1][2], scores[1][3])};
#pragma unroll
    for (int i = 0; i < kOwnLatents / 8; i += 2) {
      if (col_of(call, kv_rank, i) < 0) continue;
      const uint4 v = load_fragments_transposed(values + lane % 16 * kKeyPitch + i + lane / 16);
      multiply_16<T>(attended.out[i], weights, v.x, v.y);
      multiply_16<T>(attended.out[i + 1], weights, v.z, v.w);
    }
  }
#pragma unroll
  for (float& weight : attended.weight) weight = sum_of_quad(weight);
}

// The output may be the queries: a warp writes only columns that it alone read, and the splits' join comes
// after all of them have.
template <class T, bool Apart, bool Fp8>
__global__ void __launch_bounds__(kAttentionThreads, 3)
    attend_latent_split(const __grid_constant__ AttentionCall call, int kv_rank) {
  const int kv_heads = Apart ? call.kv.kv_heads : 1, index = blockIdx.x / kv_heads;
  if (index >= *call.unit_count) return;
  const AttentionBlock block = {call, call.units[index], static_cast<int>(blockIdx.x % kv_heads)};
  Attended<kOwnLatents> attended;
  attend_own_columns<T, Apart, Fp8>(block, kv_rank, attended);

  store_attended<T, kNarrowQueries>(block, 0, attended, threadIdx.x < kWarpSize,
                                    [&](int i) { return col_of(call, kv_rank, i); });
  if (block.unit.splits > 1 && arrives_last(block)) join_splits<T>(block, kv_rank);
}

// Calls `body` with the kernel and its grid.
template <class Body>
void with_kernel(const Queue& queue, const KvView& kv, bool apart, int units, Body body) {
  const Grid grid = {
      .blocks = dim3(units * kv.kv_heads),
      .threads = kAttentionThreads,
      .shared_bytes = static_cast<int>(apart ? sizeof(LatentShared<true>) : sizeof(LatentShared<false>)),
      .carve_out = 100};
  with_type(queue, [&]<class T>(T) {
    with_kv_type(kv, [&]<bool Fp8>(std::bool_constant<Fp8>) {
      body(apart ? attend_latent_split<T, true, Fp8> : attend_latent_split<T, false, Fp8>, grid);
    });
  });
}

}  // namespace

void attend_latents(const Queue& queue, const AttentionCall& call, int kv_rank, int max_units) {
  with_kernel(queue, call.kv, kv_rank == 0, max_units, [&](auto kernel, const Grid& grid) {
    launch(queue, kernel, grid, call, kv_rank == 0 ? call.kv.head_dim : kv_rank);
  });
}

int resident_latent_blocks(const Queue& queue, const KvView& kv, int kv_rank) {
  int blocks = 0;
  with_kernel(queue, kv, kv_rank == 0, 1,
              [&](auto kernel, const Grid& grid) { blocks = resident_blocks(kernel, grid); });
  return blocks;
}

}  // namespace lorafleet::kernels::cuda
