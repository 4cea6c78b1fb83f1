// Attention for prefill: a block's four warps each take 16 queries, and share every tile of keys.
#include "kernels/cuda/attention/attention.cuh"

namespace lorafleet::kernels::cuda {
namespace {

template <class T, int Dim, bool Fp8>
__global__ void __launch_bounds__(kAttentionThreads, Dim <= 128 ? 3 : 2)
    attend_queries(const __grid_constant__ AttentionCall call) {
  uint4* ring = dynamic_shared();
  const AttentionBlock block = {call, call.units[blockIdx.x / call.kv.kv_heads],
                                static_cast<int>(blockIdx.x % call.kv.kv_heads)};
  const int first_query = threadIdx.x / kWarpSize * 16, lane = threadIdx.x % kWarpSize;
  Attended<Dim> attended;
  attend<T, Dim, Fp8, kAttentionWarps>(block, first_query, block.first_key_of(block.position_of(0)),
                                       block.end_of_keys(kWideQueries - 1), ring, attended);
#pragma unroll
  for (int h = 0; h < 2; ++h) {
    const int query = first_query + lane / 4 + 8 * h;
    if (query >= block.unit.queries) break;
    auto* to = reinterpret_cast<unsigned*>(call.out + block.offset_of(query)) + lane % 4;
    const float scale = block.output_scale(query, attended.highest[h], attended.weight[h]);
#pragma unroll
    for (int i = 0; i < Dim / 8; ++i) {
      if (8 * i >= call.kv.head_dim) break;
      to[4 * i] = pack_pair<T>(attended.out[i][2 * h] * scale, attended.out[i][2 * h + 1] * scale);
    }
  }
}

}  // namespace

void attend_wide(const Queue& queue, const AttentionCall& call, int units) {
  with_attention_form(queue, call.kv, [&]<class T, int Dim, bool Fp8>(AttentionForm<T, Dim, Fp8>) {
    launch(queue, attend_queries<T, Dim, Fp8>, attention_grid(call.kv, units, Dim), call);
  });
}

}  // namespace lorafleet::kernels::cuda
