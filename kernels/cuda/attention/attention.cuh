// The loop that both attention kernels share: an online softmax over tiles of 64 keys.
//
// A warp holds 16 queries. Heads are padded with zeros to Dim. Keys and values take turns in a ring of three
// tiles, so that two are always on their way. Positions that the unit does not see are never read, since they
// may be NaN.
#pragma once

#include "kernels/cuda/attention/attention.h"
#include "kernels/cuda/attention/kv_pages.cuh"
#include "kernels/cuda/device/launch.cuh"

namespace lorafleet::kernels::cuda {

inline constexpr int kAttentionWarps = 4;
inline constexpr int kAttentionThreads = kAttentionWarps * kWarpSize;
inline constexpr int kChunkKeys = 16;  // What one warp copies of a tile. It lies within one page.
inline constexpr int kTileKeys = kAttentionWarps * kChunkKeys;
inline constexpr float kNoScore = -1e30F;  // Finite, so that differences of two are never NaN.
inline constexpr float kLog2OfE = 1.44269504F;

constexpr int ring_bytes(int dim) { return 3 * kTileKeys * dim * 2; }

// A block for each unit and KV head.
inline Grid attention_grid(const KvView& kv, int units, int dim, int carve_out = kAnyCarveOut) {
  return {.blocks = dim3(units * kv.kv_heads),
          .threads = kAttentionThreads,
          .shared_bytes = ring_bytes(dim),
          .start = Start::kEarly,
          .carve_out = carve_out};
}

// What a kernel is compiled for.
template <class Number, int PaddedDim, bool KvInFp8>
struct AttentionForm {};

// Calls `body` with the form of a call.
template <class Body>
void with_attention_form(const Queue& queue, const KvView& kv, Body body) {
  with_type(queue, [&]<class T>(T) {
    with_kv_type(kv, [&]<bool Fp8>(std::bool_constant<Fp8>) {
      if (kv.head_dim <= 64) return body(AttentionForm<T, 64, Fp8>{});
      if (kv.head_dim <= 128) return body(AttentionForm<T, 128, Fp8>{});
      return body(AttentionForm<T, kMaxHeadDim, Fp8>{});
    });
  });
}

// A block's view of its unit.
struct AttentionBlock {
  const AttentionCall& call;
  AttentionUnit unit;
  int kv_head;

  __device__ int group() const { return call.kv.heads / call.kv.kv_heads; }
  __device__ int position_of(int query) const {
    return unit.position + (unit.first_query + min(query, unit.queries - 1)) / group();
  }
  __device__ int end_of_keys(int query) const { return max(position_of(query) + 1, unit.sees_until); }
  __device__ int first_key_of(int position) const {
    return call.window > 0 ? max(0, position + 1 - call.window) : 0;
  }
  // What a query's sums are multiplied by in the end. Its sink adds to the weights.
  __device__ float output_scale(int query, float highest, float weight) const {
    if (call.sinks == nullptr) return 1 / weight;
    const float sink = call.sinks[kv_head * group() + (unit.first_query + query) % group()];
    return 1 / (weight + power_of_two(sink * kLog2OfE - highest));
  }
  // In the queries and in the output.
  __device__ int64_t offset_of(int query) const {
    const int index = unit.first_query + query;
    const int64_t row = unit.first_row + index / group();
    return (row * call.kv.heads + kv_head * group() + index % group()) * call.kv.head_dim;
  }
};

// Of a lane's two queries, g and g + 8: the highest score, and the sums weighted by 2^(score - highest).
template <int Dim>
struct Attended {
  float out[Dim / 8][4] = {};
  float highest[2] = {kNoScore, kNoScore};
  float weight[2] = {};
};

__device__ inline float max_of_quad(float value) {
  value = fmaxf(value, __shfl_xor_sync(kAllLanes, value, 1));
  return fmaxf(value, __shfl_xor_sync(kAllLanes, value, 2));
}

__device__ inline float sum_of_quad(float value) {
  value += __shfl_xor_sync(kAllLanes, value, 1);
  return value + __shfl_xor_sync(kAllLanes, value, 2);
}

// Vector `vector` of key `key` in a tile. The swizzle spreads eight keys over all banks.
template <int Dim>
__device__ inline int tile_index(int key, int vector) {
  return key * (Dim / 8) + (vector ^ (key % 8));
}

// Copies this warp's chunk of a tile; its keys [begin, end) are live.
template <int Dim, bool Fp8>
__device__ inline void fetch_chunk(uint4* chunk, const KvView& kv, int64_t from, int begin, int end) {
  constexpr int kVectors = Dim / 8, kKeysAtOnce = kWarpSize / kVectors;
  const int lane = threadIdx.x % kWarpSize, vector = lane % kVectors;
  if (8 * vector >= kv.head_dim) end = 0;
  from += lane / kVectors * kv.head_dim + 8 * vector;
#pragma unroll
  for (int i = 0; i < kChunkKeys; i += kKeysAtOnce) {
    const int key = i + lane / kVectors;
    fetch_from_kv<Fp8>(chunk + tile_index<Dim>(key, vector), kv, from + i * kv.head_dim,
                       key >= begin && key < end);
  }
}

// Widens what this warp has fetched.
template <class T, int Dim>
__device__ inline void widen_chunk(uint4* chunk) {
  __syncwarp();
  chunk += threadIdx.x % kWarpSize;
#pragma unroll 1
  for (int i = 0; i < kChunkKeys * Dim / 8; i += kWarpSize) widen_in_place<T>(chunk[i]);
}

// Turns products of queries and keys into scores, as exponents of 2.
template <int Blocks>
__device__ inline void scale_scores(const AttentionCall& call, float (&scores)[Blocks][4]) {
#pragma unroll
  for (int i = 0; i < 4 * Blocks; ++i) scores[i / 4][i % 4] *= call.scale * kLog2OfE;
  if (call.cap == 0) return;
#pragma unroll
  for (int i = 0; i < 4 * Blocks; ++i)
    scores[i / 4][i % 4] = capped(scores[i / 4][i % 4], call.cap * kLog2OfE);
}

// Turns a tile's scores into weights, and rescales what `attended` holds to the new highest score.
template <int Dim, int Blocks>
__device__ inline void weigh_scores(float (&scores)[Blocks][4], Attended<Dim>& attended) {
#pragma unroll
  for (int h = 0; h < 2; ++h) {
    float highest = attended.highest[h];
#pragma unroll
    for (int n = 0; n < Blocks; ++n) highest = fmaxf(highest, fmaxf(scores[n][2 * h], scores[n][2 * h + 1]));
    highest = max_of_quad(highest);
    const float fade = power_of_two(attended.highest[h] - highest);
    attended.highest[h] = highest;
    attended.weight[h] *= fade;
#pragma unroll
    for (int i = 0; i < 2 * Blocks; ++i) {
      float& score = scores[i / 2][2 * h + i % 2];
      score = power_of_two(score - highest);
      attended.weight[h] += score;
    }
#pragma unroll
    for (int i = 0; i < Dim / 4; ++i) attended.out[i / 2][2 * h + i % 2] *= fade;
  }
}

// Attends queries [first_query, first_query + 16) to keys [begin, end). With Chunks = 4 the warp takes every
// key of a tile; with 1, only those that it copied. It calls await_inputs().
template <class T, int Dim, bool Fp8, int Chunks>
__device__ inline void attend(const AttentionBlock& block, int first_query, int begin, int end, uint4* ring,
                              Attended<Dim>& attended) {
  constexpr int kTileVectors = kTileKeys * Dim / 8, kChunkVectors = kChunkKeys * Dim / 8;
  const AttentionCall& call = block.call;
  const KvView& kv = call.kv;
  const int warp = threadIdx.x / kWarpSize, lane = threadIdx.x % kWarpSize, g = lane / 4, t = lane % 4;
  const int own_key = warp * kChunkKeys, first_tile = begin / kChunkKeys * kChunkKeys;
  const auto await_tile = [&](int turn) {
    await_copies<1>();
    if constexpr (Fp8) widen_chunk<T, Dim>(ring + turn * kTileVectors + warp * kChunkVectors);
    Chunks == 1 ? __syncwarp() : __syncthreads();
  };

  const int* pages = call.slots.pages + static_cast<int64_t>(block.unit.slot) * call.slots.max_pages;
  const auto page_of = [&](int tile) {
    return tile + own_key < end ? pages[(tile + own_key) >> kv.page_shift] : 0;
  };
  const auto fetch = [&](int tile, int page, int head, int turn) {
    if (tile < end) {
      const int key = tile + own_key;
      fetch_chunk<Dim, Fp8>(ring + turn * kTileVectors + warp * kChunkVectors, kv,
                            kv_index(kv, page, head, key), begin - key, end - key);
    }
    end_copy_group();
  };
  const int first_page = page_of(first_tile);
  int next_page = page_of(first_tile + kTileKeys);
  await_inputs();
  fetch(first_tile, first_page, block.kv_head, 0);
  fetch(first_tile, first_page, kv.kv_heads + block.kv_head, 1);

  unsigned queries[Dim / 8][2];
#pragma unroll
  for (int h = 0; h < 2; ++h) {
    const int query = first_query + g + 8 * h, live_cols = query < block.unit.queries ? kv.head_dim : 0;
    const auto* from = reinterpret_cast<const unsigned*>(call.queries + block.offset_of(query)) + t;
#pragma unroll
    for (int i = 0; i < Dim / 8; ++i) queries[i][h] = 8 * i < live_cols ? from[4 * i] : 0;
  }
  // Each of the lane's two queries sees keys [first, end).
  const int firsts[2] = {max(begin, block.first_key_of(block.position_of(first_query + g))),
                         max(begin, block.first_key_of(block.position_of(first_query + g + 8)))};
  const int ends[2] = {min(end, block.end_of_keys(first_query + g)),
                       min(end, block.end_of_keys(first_query + g + 8))};
  // All the warp's queries see keys [plain_begin, plain_end).
  const int plain_begin = max(begin, block.first_key_of(block.position_of(first_query + 15)));
  const int plain_end = min(end, block.end_of_keys(first_query));
  const int first_key = Chunks == 1 ? own_key : 0;

  for (int tile = first_tile, turn = 0; tile < end; tile += kTileKeys, turn = (turn + 2) % 3) {
    const int page = next_page;
    next_page = page_of(tile + 2 * kTileKeys);
    await_tile(turn);
    fetch(tile + kTileKeys, page, block.kv_head, (turn + 2) % 3);

    float scores[2 * Chunks][4] = {};
    const uint4* keys = ring + turn * kTileVectors + first_key * (Dim / 8);
#pragma unroll
    for (int i = 0; i < Dim / 16; ++i) {
      const uint4 q = {queries[2 * i][0], queries[2 * i][1], queries[2 * i + 1][0], queries[2 * i + 1][1]};
#pragma unroll
      for (int c = 0; c < Chunks; ++c) {
        const uint4 k = load_fragments(keys + c * kChunkVectors +
                                       tile_index<Dim>(lane / 16 * 8 + lane % 8, 2 * i + lane / 8 % 2));
        multiply_16<T>(scores[2 * c], q, k.x, k.y);
        multiply_16<T>(scores[2 * c + 1], q, k.z, k.w);
      }
    }
    scale_scores(call, scores);
    if (tile + first_key < plain_begin || tile + first_key + Chunks * kChunkKeys > plain_end) {
#pragma unroll
      for (int i = 0; i < 8 * Chunks; ++i) {
        const int key = tile + first_key + i / 4 * 8 + 2 * t + i % 2;
        const bool seen = key >= firsts[i / 2 % 2] && key < ends[i / 2 % 2];
        if (!seen) scores[i / 4][i % 4] = -INFINITY;
      }
    }
    weigh_scores(scores, attended);
    uint4 weights[Chunks];
#pragma unroll
    for (int c = 0; c < Chunks; ++c) {
      const float (&low)[4] = scores[2 * c], (&high)[4] = scores[2 * c + 1];
      weights[c] = {pack_pair<T>(low[0], low[1]), pack_pair<T>(low[2], low[3]),
                    pack_pair<T>(high[0], high[1]), pack_pair<T>(high[2], high[3])};
    }

    await_tile((turn + 1) % 3);
    fetch(tile + kTileKeys, page, kv.kv_heads + block.kv_head, turn);
    const uint4* values = ring + (turn + 1) % 3 * kTileVectors + first_key * (Dim / 8);
#pragma unroll
    for (int c = 0; c < Chunks; ++c) {
#pragma unroll
      for (int i = 0; i < Dim / 16; ++i) {
        const uint4 v = load_fragments_transposed(values + c * kChunkVectors +
                                                  tile_index<Dim>(lane % 16, 2 * i + lane / 16));
        multiply_16<T>(attended.out[2 * i], weights[c], v.x, v.y);
        multiply_16<T>(attended.out[2 * i + 1], weights[c], v.z, v.w);
      }
    }
  }
#pragma unroll
  for (float& weight : attended.weight) weight = sum_of_quad(weight);
}

}  // namespace lorafleet::kernels::cuda
