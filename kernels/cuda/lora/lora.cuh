// How the LoRA kernels find tiles and sums. pack.h gives the order of the elements within a tile.
#pragma once

#include "kernels/cuda/device/instructions.cuh"
#include "kernels/cuda/device/launch.cuh"
#include "kernels/cuda/lora/lora.h"
#include "model/pages.h"

namespace lorafleet::kernels::cuda {

using model::kTileCols;
inline constexpr int kTileVectors = model::kTileElements / 8;

__device__ inline TargetEntry entry_of(const LoraArgs& args, const LoraTerm& term, int part) {
  const int4 words = __ldg(static_cast<const int4*>(term.table) + args.first_entry + part);
  return {words.x, words.y, words.z, __int_as_float(words.w)};
}

// Where one of an adapter's tiles lies, in tiles from the pool's start.
__device__ inline unsigned place_of(const LoraArgs& args, const LoraTerm& term, unsigned tile) {
  const auto* pages =
      reinterpret_cast<const int*>(static_cast<const TargetEntry*>(term.table) + args.table_entries);
  const unsigned per_page = args.tiles_per_page;
  return __ldg(pages + tile / per_page) * per_page + tile % per_page;
}

__device__ inline const uint4* tile_at(const LoraArgs& args, unsigned place) {
  return static_cast<const uint4*>(args.pool) + static_cast<size_t>(place) * kTileVectors;
}

// A term's sums are [group, part, row].
__device__ inline int sum_index(const LoraArgs& args, const LoraTerm& term, int group, int part, int row) {
  return term.first_sum + (group * args.parts + part) * term.rows + row - term.first_row;
}

__device__ inline float* partial_at(const LoraArgs& args, int split, int sum) {
  return args.partials + (static_cast<size_t>(split) * args.split_sums + sum) * 8;
}

// Ranks [4 half, 4 half + 4) of a sum: its partials added in order, and rounded.
template <class T>
__device__ inline uint2 add_partials(const LoraArgs& args, int sum, int half) {
  constexpr int kAtOnce = 8;
  float4 total = {};
  for (int first = 0; first < args.splits; first += kAtOnce) {
    float4 parts[kAtOnce] = {};
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      if (first + i < args.splits)
        parts[i] = reinterpret_cast<float4*>(partial_at(args, first + i, sum))[half];
    }
#pragma unroll
    for (const float4& part : parts)
      total = {total.x + part.x, total.y + part.y, total.z + part.z, total.w + part.w};
  }
  return {pack_pair<T>(total.x, total.y), pack_pair<T>(total.z, total.w)};
}

}  // namespace lorafleet::kernels::cuda
