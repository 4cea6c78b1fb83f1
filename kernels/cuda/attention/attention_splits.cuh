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

__device__ inline float* partial_of(const AttentionBlock& block, int split, int query) {
  const KvView& kv = block.call.kv;
  const int record =
      ((block.unit.first_partial + split) * kv.kv_heads + block.kv_head) * kNarrowQueries + query;
  return block.call.partials + record * (kv.head_dim + 8);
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
template <class T>
__device__ inline void join_splits(const AttentionBlock& block, int cols) {
  const int head_dim = block.call.kv.head_dim, vectors = cols / 8;
  for (int i = threadIdx.x; i < block.unit.queries * vectors; i += kAttentionThreads) {
    const int query = i / vectors, col = i % vectors * 8;
    Joined joined;
#pragma unroll 4
    for (int split = 0; split < block.unit.splits; ++split) {
      const float* record = partial_of(block, split, query);
      const auto* out = reinterpret_cast<const float4*>(record + col);
      const float4 a = __ldcg(out), b = __ldcg(out + 1);
      joined.add({{a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w}},
                 __ldcg(reinterpret_cast<const float2*>(record + head_dim)));
    }
    joined.store<T>(block, query, col);
  }
}

}  // namespace lorafleet::kernels::cuda
