// Where several blocks split a unit's keys, the last to finish joins their results, in the order of the
// splits.
#pragma once

#include "kernels/cuda/attention/attention.cuh"

namespace lorafleet::kernels::cuda {

struct KeyRange {
  int begin;
  int end;
};

// Splits are equal runs of chunks. Under a short window, some are empty.
__device__ inline KeyRange keys_of_split(const AttentionBlock& block, int end) {
  const int begin = block.first_key_of(block.position_of(0));
  const int first_chunk = begin / kChunkKeys, chunks = (end - 1) / kChunkKeys + 1 - first_chunk;
  const auto edge = [&](int split) {
    return (first_chunk + chunks * split / block.unit.splits) * kChunkKeys;
  };
  const int split_end = min(end, edge(block.unit.split + 1));
  return {min(split_end, max(begin, edge(block.unit.split))), split_end};
}

// Joins results for eight columns of one query. A result is a record: its output, then its highest score and
// weight.
struct Joined {
  Floats out = {};
  float highest = kNoScore;
  float weight = 0;

  __device__ void add(const Floats& other, float2 score) {
    const float top = fmaxf(highest, score.x);
    const float own_fade = power_of_two(highest - top), other_fade = power_of_two(score.x - top);
#pragma unroll
    for (int i = 0; i < 8; ++i) out.at[i] = out.at[i] * own_fade + other.at[i] * other_fade;
    weight = weight * own_fade + score.y * other_fade;
    highest = top;
  }

  template <class T>
  __device__ void store(const AttentionBlock& block, int query, int col) {
    const float scale = block.output_scale(query, highest, weight);
#pragma unroll
    for (float& value : out.at) value *= scale;
    *reinterpret_cast<uint4*>(block.call.out + block.offset_of(query) + col) = pack<T>(out);
  }
};

template <int Queries = kNarrowQueries>
__device__ inline float* partial_of(const AttentionBlock& block, int split, int query) {
  const KvView& kv = block.call.kv;
  const int record = block.unit.first_partial * kv.kv_heads * kNarrowQueries +
                     (split * kv.kv_heads + block.kv_head) * Queries + query;
  return block.call.partials + record * (kv.head_dim + 8);
}

// Stores what a lane has of its two queries, as the output or as a partial. col_of(i) is where vector i
// starts, or -1.
template <class T, int Queries, int Dim, class ColOf>
__device__ inline void store_attended(const AttentionBlock& block, int first_query,
                                      const Attended<Dim>& attended, bool stores_scores, ColOf col_of) {
  const AttentionCall& call = block.call;
  const int lane = threadIdx.x % kWarpSize;
  const bool whole = block.unit.splits == 1;
#pragma unroll
  for (int h = 0; h < 2; ++h) {
    const int query = first_query + lane / 4 + 8 * h;
    if (query >= block.unit.queries) break;
    float* partial = partial_of<Queries>(block, block.unit.split, query);
    const float scale = block.output_scale(query, attended.highest[h], attended.weight[h]);
#pragma unroll
    for (int i = 0; i < Dim / 8; ++i) {
      const int col = col_of(i);
      if (col < 0) break;
      const float2 sums = {attended.out[i][2 * h], attended.out[i][2 * h + 1]};
      if (whole) {
        reinterpret_cast<unsigned*>(call.out + block.offset_of(query) + col)[lane % 4] =
            pack_pair<T>(sums.x * scale, sums.y * scale);
      } else {
        reinterpret_cast<float2*>(partial + col)[lane % 4] = sums;
      }
    }
    if (!whole && stores_scores && lane % 4 == 0)
      *reinterpret_cast<float2*>(partial + call.kv.head_dim) = {attended.highest[h], attended.weight[h]};
  }
}

// Whether every other split has left its partial.
__device__ inline bool arrives_last(const AttentionBlock& block) {
  __threadfence();
  __syncthreads();
  bool last = false;
  if (threadIdx.x == 0) {
    int* arrivals = block.call.arrivals + block.unit.first_partial * block.call.kv.kv_heads + block.kv_head;
    last = atomicAdd(arrivals, 1) == block.unit.splits - 1;
    if (last) *arrivals = 0;
    __threadfence();
  }
  return __syncthreads_or(last) != 0;
}

// The first `cols` columns of each query.
template <class T, int Queries = kNarrowQueries>
__device__ inline void join_splits(const AttentionBlock& block, int cols) {
  const int head_dim = block.call.kv.head_dim, vectors = cols / 8;
  for (int i = threadIdx.x; i < block.unit.queries * vectors; i += kAttentionThreads) {
    const int query = i / vectors, col = i % vectors * 8;
    Joined joined;
#pragma unroll 4
    for (int split = 0; split < block.unit.splits; ++split) {
      const float* record = partial_of<Queries>(block, split, query);
      const auto* out = reinterpret_cast<const float4*>(record + col);
      const float4 a = __ldcg(out), b = __ldcg(out + 1);
      joined.add({{a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w}},
                 __ldcg(reinterpret_cast<const float2*>(record + head_dim)));
    }
    joined.store<T>(block, query, col);
  }
}

}  // namespace lorafleet::kernels::cuda
