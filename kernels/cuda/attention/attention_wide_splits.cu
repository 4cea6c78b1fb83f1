// As attention_wide.cu, for a few queries on a long context: several blocks may split a unit's keys.
#include "kernels/cuda/attention/attention_splits.cuh"

namespace lorafleet::kernels::cuda {
namespace {

template <class T, int Dim, bool Fp8>
__global__ void __launch_bounds__(kAttentionThreads, Dim <= 128 ? 3 : 2)
    attend_split_queries(const __grid_constant__ AttentionCall call) {
  uint4* ring = dynamic_shared();
  const auto read_block = [&] {
    return AttentionBlock{call, call.units[blockIdx.x / call.kv.kv_heads],
                          static_cast<int>(blockIdx.x % call.kv.kv_heads)};
  };
  const int first_query = threadIdx.x / kWarpSize * 16;
  const AttentionBlock before = read_block();
  const KeyRange keys = keys_of_split(before, before.end_of_keys(kWideQueries - 1));
  Attended<Dim> attended;
  attend<T, Dim, Fp8, kAttentionWarps>(before, first_query, keys.begin, keys.end, ring, attended);

  // The block is read again, since the loop over the keys has no registers to keep it in.
  const AttentionBlock block = read_block();
  store_attended<T, kWideQueries>(block, first_query, attended, true,
                                  [&](int i) { return 8 * i < call.kv.head_dim ? 8 * i : -1; });
  if (block.unit.splits > 1 && arrives_last(block)) join_splits<T, kWideQueries>(block, call.kv.head_dim);
}

}  // namespace

void attend_wide_splits(const Queue& queue, const AttentionCall& call, int units) {
  with_attention_form(queue, call.kv, [&]<class T, int Dim, bool Fp8>(AttentionForm<T, Dim, Fp8>) {
    launch(queue, attend_split_queries<T, Dim, Fp8>, attention_grid(call.kv, units, Dim), call);
  });
}

}  // namespace lorafleet::kernels::cuda
