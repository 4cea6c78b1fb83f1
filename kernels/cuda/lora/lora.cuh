// How the LoRA kernels find tiles and sums. pack.h gives the order of the elements within a tile.
#pragma once

#include "kernels/cuda/device/instructions.cuh"
#include "kernels/cuda/device/launch.cuh"
#include "kernels/cuda/lora/lora.h"
#include "model/pages.h"

namespace lorafleet::kernels::cuda {

using model::kTileCols;
inline constexpr int kTileVectors = model::kTileElements / 8;
inline constexpr int kTileSteps = kTileVectors / kWarpSize;  // A warp reads a tile in steps of 32 columns.
inline constexpr int kExpandCols = 64;

// One strip of two groups of A, in a warp's registers. It is the left operand.
class StripOfA {
 public:
  // A null tile counts as zeros.
  __device__ void load(const uint4* const (&tiles)[kNarrowGroups]) {
#pragma unroll
    for (int i = 0; i < kNarrowGroups * kTileSteps; ++i) {
      const uint4* tile = tiles[i / kTileSteps];
      a_[i / kTileSteps][i % kTileSteps] =
          tile != nullptr ? load_once(tile + i % kTileSteps * kWarpSize + threadIdx.x % kWarpSize) : uint4{};
    }
  }

  // Lane 4g + t gives row g from its column 8t on, and gains rank g of each group for rows 2t and 2t + 1.
  template <class T>
  __device__ void multiply(float (&c)[4], const uint4* in, int live_cols) const {
    uint4 x[kTileSteps];
#pragma unroll
    for (int i = 0; i < kTileSteps; ++i) x[i] = 32 * i < live_cols ? in[4 * i] : uint4{};
#pragma unroll
    for (int i = 0; i < kTileSteps; ++i) {
      multiply_16<T>(c, {a_[0][i].x, a_[1][i].x, a_[0][i].y, a_[1][i].y}, x[i].x, x[i].y);
      multiply_16<T>(c, {a_[0][i].z, a_[1][i].z, a_[0][i].w, a_[1][i].w}, x[i].z, x[i].w);
    }
  }

 private:
  uint4 a_[kNarrowGroups][kTileSteps];
};

// Eight rows of a warp's 64 outputs. Lane 4g + t has columns [8g, 8g + 8) of rows 2t and 2t + 1.
struct Expanded {
  float c[4][4];

  template <class T>
  __device__ void add_group(const uint4 (&b)[2], unsigned sums) {
#pragma unroll
    for (int f = 0; f < 2; ++f) {
      multiply_8<T>(c[2 * f], b[f].x, b[f].y, sums);
      multiply_8<T>(c[2 * f + 1], b[f].z, b[f].w, sums);
    }
  }

  template <class T>
  __device__ void add_two_groups(const uint4 (&b0)[2], const uint4 (&b1)[2], unsigned sums0, unsigned sums1) {
#pragma unroll
    for (int f = 0; f < 2; ++f) {
      multiply_16<T>(c[2 * f], {b0[f].x, b0[f].y, b1[f].x, b1[f].y}, sums0, sums1);
      multiply_16<T>(c[2 * f + 1], {b0[f].z, b0[f].w, b1[f].z, b1[f].w}, sums0, sums1);
    }
  }

  __device__ Floats row(int which) const {
    Floats values;
#pragma unroll
    for (int i = 0; i < 8; ++i) values.at[i] = c[i / 2][i % 2 * 2 + which];
    return values;
  }
};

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
