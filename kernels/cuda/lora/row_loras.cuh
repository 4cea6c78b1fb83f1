// A block applies one row's LoRAs on one module, in float32. pack.h gives the order within a tile.
// All the block's threads call these functions together, and there are 64 to 256 of them.
#pragma once

#include "kernels/cuda/lora/lora.cuh"
#include "kernels/cuda/lora/row_loras.h"

namespace lorafleet::kernels::cuda {

// Up to 64 ranks of one LoRA. Its groups count from the pass's first.
struct RowPass {
  const RowLoras& loras;
  const int* pages;
  TargetEntry entry;
  int first_group;
  int groups;
  float scale;  // With the strength.

  __device__ const uint4* tile(int first, int group, int strip) const {
    const unsigned index = first + strip * entry.groups + first_group + group,
                   per_page = loras.tiles_per_page;
    const size_t place = __ldg(pages + index / per_page) * per_page + index % per_page;
    return static_cast<const uint4*>(loras.pool) + place * kTileVectors;
  }
  // Inputs [col, col + 8) of the group's first rank. Each other rank is four vectors on.
  __device__ const uint4* a_at(int group, int col) const {
    return tile(entry.first_a, group, col / kTileCols) + col % kTileCols / 32 * 32 + col % 32 / 8;
  }
  // Four vectors, one for each two ranks, in which each word is one of outputs [out, out + 4).
  __device__ const uint4* b_at(int group, int out) const {
    return tile(entry.first_b, group, out / kTileCols) + out % kTileCols / 64 * 64 + out % 8 / 4 * 32 +
           out % 64 / 8 * 4;
  }
};

template <class Visit>
__device__ inline void for_each_pass(const RowLoras& loras, int row, int entry_index, Visit visit) {
  const TermRange range = loras.rows[row];
  for (int i = 0; i < range.count; ++i) {
    const LoraTerm& term = loras.terms[range.first + i];
    const auto* table = static_cast<const TargetEntry*>(term.table);
    const TargetEntry entry = table[entry_index];
    for (int group = 0; group < entry.groups; group += kRowPassGroups) {
      visit(RowPass{loras, reinterpret_cast<const int*>(table + loras.table_entries), entry, group,
                    min(kRowPassGroups, entry.groups - group), entry.scale * term.strength});
    }
  }
}

// A warp takes a tile at a time. `sums` may be written as soon as every thread has come here.
template <class T>
__device__ inline void shrink_row(const RowPass& pass, const uint16_t* in, int in_cols, float* sums) {
  __shared__ float warp_sums[8][kRowPassRanks];
  const int warp = threadIdx.x / kWarpSize, warps = blockDim.x / kWarpSize, lane = threadIdx.x % kWarpSize;
  float* own = &warp_sums[warp][lane / 4];
  for (int group = 0; lane % 4 == 0 && group < pass.groups; ++group) own[8 * group] = 0;
  for (int item = warp; item < pass.groups * model::strips_of(in_cols); item += warps) {
    const int group = item % pass.groups, first_col = item / pass.groups * kTileCols;
    const uint4* tile = pass.a_at(group, first_col) + lane;
    uint4 a[kTileVectors / kWarpSize];
#pragma unroll
    for (int step = 0; step < kTileVectors / kWarpSize; ++step) a[step] = __ldg(tile + step * kWarpSize);
    float sum = 0;
#pragma unroll
    for (int step = 0; step < kTileVectors / kWarpSize; ++step) {
      const int col = first_col + 32 * step + lane % 4 * 8;
      const Floats weights = unpack<T>(a[step]),
                   x = unpack<T>(col < in_cols ? eight_at(in, 0, 0, col) : uint4{});
#pragma unroll
      for (int i = 0; i < 8; ++i) sum += weights.at[i] * x.at[i];
    }
    sum += __shfl_xor_sync(kAllLanes, sum, 1);
    sum += __shfl_xor_sync(kAllLanes, sum, 2);
    if (lane % 4 == 0) own[8 * group] += sum;
  }
  __syncthreads();
  if (static_cast<int>(threadIdx.x) < 8 * pass.groups) {
    float total = 0;
    for (int w = 0; w < warps; ++w) total += warp_sums[w][threadIdx.x];
    sums[threadIdx.x] = total * pass.scale;
  }
  __syncthreads();
}

// y += outputs [first_out, first_out + outs) of B (A in).
template <class T>
__device__ inline void add_row_loras(const RowLoras& loras, int row, int entry_index, const uint16_t* in,
                                     int in_cols, int first_out, int outs, uint16_t* y) {
  __shared__ float sums[kRowPassRanks];
  for_each_pass(loras, row, entry_index, [&](const RowPass& pass) {
    shrink_row<T>(pass, in, in_cols, sums);
    for (int out = 4 * threadIdx.x; out < outs; out += 4 * blockDim.x) {
      uint2& four = *reinterpret_cast<uint2*>(y + out);
      const float2 low = unpack_pair<T>(four.x), high = unpack_pair<T>(four.y);
      float values[4] = {low.x, low.y, high.x, high.y};
#pragma unroll 2
      for (int group = 0; group < pass.groups; ++group) {
        const uint4* b = pass.b_at(group, first_out + out);
#pragma unroll
        for (int t = 0; t < 4; ++t) {
          const Floats weights = unpack<T>(__ldg(b + t));
#pragma unroll
          for (int i = 0; i < 8; ++i) values[i / 2] += weights.at[i] * sums[8 * group + 2 * t + i % 2];
        }
      }
      four = {pack_pair<T>(values[0], values[1]), pack_pair<T>(values[2], values[3])};
    }
  });
}

// The transpose: x += Aᵀ (Bᵀ y), where y is outputs [first_out, first_out + outs) and the others are zeros.
template <class T>
__device__ inline void add_transposed_row_loras(const RowLoras& loras, int row, int entry_index,
                                                const uint16_t* y, int first_out, int outs, uint16_t* x,
                                                int in_cols) {
  __shared__ float sums[kRowPassRanks];
  const int lane = threadIdx.x % kWarpSize;
  for_each_pass(loras, row, entry_index, [&](const RowPass& pass) {
    for (int group = threadIdx.x / kWarpSize; group < pass.groups; group += blockDim.x / kWarpSize) {
      float two[2] = {};
      for (int out = lane / 4 * 4; out < outs; out += kWarpSize) {
        const Floats weights = unpack<T>(__ldg(pass.b_at(group, first_out + out) + lane % 4));
        const uint2 four = *reinterpret_cast<const uint2*>(y + out);
        const Floats values = unpack<T>({four.x, four.y, 0, 0});
#pragma unroll
        for (int i = 0; i < 8; ++i) two[i % 2] += weights.at[i] * values.at[i / 2];
      }
#pragma unroll
      for (int e = 0; e < 2; ++e) {
        for (int distance = 4; distance < kWarpSize; distance *= 2)
          two[e] += __shfl_xor_sync(kAllLanes, two[e], distance);
        if (lane < 4) sums[8 * group + 2 * lane + e] = two[e] * pass.scale;
      }
    }
    __syncthreads();
    for (int col = 8 * threadIdx.x; col < in_cols; col += 8 * blockDim.x) {
      Floats values = unpack<T>(eight_at(x, 0, 0, col));
      for (int group = 0; group < pass.groups; ++group) {
        const uint4* a = pass.a_at(group, col);
#pragma unroll
        for (int lora_rank = 0; lora_rank < 8; ++lora_rank) {
          const Floats weights = unpack<T>(__ldg(a + 4 * lora_rank));
#pragma unroll
          for (int i = 0; i < 8; ++i) values.at[i] += weights.at[i] * sums[8 * group + lora_rank];
        }
      }
      eight_at(x, 0, 0, col) = pack<T>(values);
    }
    __syncthreads();
  });
}

}  // namespace lorafleet::kernels::cuda
