// Attention for decode: a block's four warps take the same few queries, and a quarter of the keys each. Where
// several blocks split the keys, the last to finish joins their results, in the order of the splits.
#include "kernels/cuda/attention.cuh"

namespace lorafleet::kernels::cuda {
namespace {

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
    const float scale = 1 / weight;
#pragma unroll
    for (float& value : out.at) value *= scale;
    *reinterpret_cast<uint4*>(block.call.out + block.offset_of(query) + col) = pack<T>(out);
  }
};

__device__ float* partial_of(const AttentionBlock& block, int split, int query) {
  const KvView& kv = block.call.kv;
  const int record =
      ((block.unit.first_partial + split) * kv.kv_heads + block.kv_head) * kNarrowQueries + query;
  return block.call.partials + record * (kv.head_dim + 8);
}

// Whether every other split has left its partial.
__device__ bool arrives_last(const AttentionBlock& block) {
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

template <class T>
__device__ void join_splits(const AttentionBlock& block) {
  const int head_dim = block.call.kv.head_dim, vectors = head_dim / 8;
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

template <class T, int Dim>
__global__ void __launch_bounds__(kAttentionThreads, Dim <= 128 ? 4 : 2)
    attend_split(const __grid_constant__ AttentionCall call) {
  extern __shared__ uint4 ring[];
  release_next();
  const int index = blockIdx.x / call.kv.kv_heads;
  const AttentionBlock block = {call, call.units[index], static_cast<int>(blockIdx.x % call.kv.kv_heads)};
  if (index >= *call.unit_count) return;

  // Splits are equal runs of chunks. Under a short window, some are empty.
  const int begin = block.first_key_of(block.position_of(0)), end = block.position_of(kNarrowQueries - 1) + 1;
  const int first_chunk = begin / kChunkKeys, chunks = (end - 1) / kChunkKeys + 1 - first_chunk;
  const auto edge = [&](int split) {
    return (first_chunk + chunks * split / block.unit.splits) * kChunkKeys;
  };
  const int split_end = min(end, edge(block.unit.split + 1));
  Attended<Dim> attended;
  attend<T, Dim, 1>(block, 0, min(split_end, max(begin, edge(block.unit.split))), split_end, ring, attended);

  join_warps<T>(block, attended, reinterpret_cast<float*>(ring));
  if (block.unit.splits > 1 && arrives_last(block)) join_splits<T>(block);
}

}  // namespace

void attend_narrow(const Queue& queue, const AttentionCall& call, int max_units) {
  with_type_and_dim(queue, call.kv.head_dim, [&]<class T, int Dim>(T, std::integral_constant<int, Dim>) {
    const Grid grid = {.blocks = dim3(max_units * call.kv.kv_heads),
                       .threads = kAttentionThreads,
                       .shared_bytes = ring_bytes(Dim),
                       .start = Start::kEarly,
                       .carve_out = 100};
    launch(queue, attend_split<T, Dim>, grid, call);
  });
}

}  // namespace lorafleet::kernels::cuda
