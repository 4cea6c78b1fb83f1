// Adapters on experts, on the tensor cores. A block takes one module for up to 16 pairs that share their
// expert and their adapters, so it reads each tile once for all of them.
#include "kernels/cuda/experts/experts.h"
#include "kernels/cuda/lora/row_loras.cuh"

namespace lorafleet::kernels::cuda {
namespace {

constexpr int kWarps = 8;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kEights = kNarrowRows / 8;
static_assert(kThreads == kNarrowGroups * kNarrowRows * 8);

struct UnitShared {
  float warp_sums[kWarps][kNarrowGroups][kNarrowRows][8];
  // Each sum rounded, and what that left over: a row passes through more roundings here than in other layers.
  alignas(4) uint16_t sums[kRowPassGroups][2][kNarrowRows][8];
};

// Two groups, from `first` on. The warps take the strips in turns.
template <class T>
__device__ void shrink_groups(const RowPass& pass, int first, const ExpertLinear& linear, const int* pairs,
                              int count, UnitShared& shared) {
  const int warp = threadIdx.x / kWarpSize, lane = threadIdx.x % kWarpSize, g = lane / 4, t = lane % 4;
  float c[kEights][4] = {};
  for (int col = warp * kTileCols; col < linear.in_cols; col += kWarps * kTileCols) {
    const uint4* tiles[kNarrowGroups];
#pragma unroll
    for (int j = 0; j < kNarrowGroups; ++j)
      tiles[j] = first + j < pass.groups ? pass.a_at(first + j, col) : nullptr;
    StripOfA strip;
    strip.load(tiles);
#pragma unroll
    for (int n = 0; n < kEights; ++n) {
      if (8 * n >= count) break;
      const int row = pairs[min(8 * n + g, count - 1)] / linear.pairs_per_row;
      strip.multiply<T>(c[n], &eight_at(linear.in, row, linear.in_cols, col + 8 * t),
                        linear.in_cols - col - 8 * t);
    }
  }
#pragma unroll
  for (int i = 0; i < 4 * kEights; ++i)
    shared.warp_sums[warp][i % 4 / 2][i / 4 * 8 + 2 * t + i % 2][g] = c[i / 4][i % 4];
  __syncthreads();
  const int group = threadIdx.x / (8 * kNarrowRows), row = threadIdx.x / 8 % kNarrowRows,
            rank = threadIdx.x % 8;
  float total = 0;
#pragma unroll
  for (const auto& sums : shared.warp_sums) total += sums[group][row][rank];
  total *= pass.scale;
  const unsigned rounded = pack_pair<T>(total, 0);
  shared.sums[first + group][0][row][rank] = static_cast<uint16_t>(rounded);
  shared.sums[first + group][1][row][rank] =
      static_cast<uint16_t>(pack_pair<T>(total - unpack_pair<T>(rounded).x, 0));
  __syncthreads();
}

// The warps take runs of 64 outputs in turns, and each the same ones in every pass.
template <class T>
__device__ void expand_groups(const RowPass& pass, const ExpertLinear& linear, const int* pairs, int count,
                              const UnitShared& shared) {
  const int lane = threadIdx.x % kWarpSize;
  for (int out = threadIdx.x / kWarpSize * kExpandCols; out < linear.outs; out += kWarps * kExpandCols) {
    Expanded products[kEights] = {};
#pragma unroll 2
    for (int group = 0; group < pass.groups; ++group) {
      const uint4* tile = pass.b_at(group, out) + lane;
      const uint4 b[2] = {__ldg(tile), __ldg(tile + kWarpSize)};
      const auto* sums = reinterpret_cast<const unsigned*>(shared.sums[group]);
#pragma unroll
      for (int n = 0; n < kEights; ++n) {
        if (8 * n < count)
          products[n].add_two_groups<T>(b, b, sums[n * kWarpSize + lane],
                                        sums[(kEights + n) * kWarpSize + lane]);
      }
    }
    const int col = out + lane / 4 * 8;
#pragma unroll
    for (int i = 0; i < 2 * kEights; ++i) {
      const int row = i / 2 * 8 + lane % 4 * 2 + i % 2;
      if (row >= count || col >= linear.outs) break;
      uint4& y = eight_at(linear.y, pairs[row] * linear.modules + blockIdx.y, linear.outs, col);
      Floats values = products[i / 2].row(i % 2);
      values += unpack<T>(y);
      y = pack<T>(values);
    }
  }
}

// The grid is (any number of blocks, modules).
template <class T>
__global__ void __launch_bounds__(kThreads, 2)
    add_unit_loras(const SortedPairs sorted, const __grid_constant__ RowLoras loras,
                   const ExpertLinear linear) {
  __shared__ UnitShared shared;
  for (int index = blockIdx.x; index < *sorted.unit_count; index += gridDim.x) {
    const PairUnit unit = sorted.units[index];
    const int* pairs = sorted.pairs + unit.first;
    const int entry = linear.first_entry + model::kModulesPerExpert * unit.expert + blockIdx.y;
    for_each_pass(loras, pairs[0] / sorted.pairs_per_row, entry, [&](const RowPass& pass) {
      for (int group = 0; group < pass.groups; group += kNarrowGroups)
        shrink_groups<T>(pass, group, linear, pairs, unit.count, shared);
      expand_groups<T>(pass, linear, pairs, unit.count, shared);
    });
  }
}

}  // namespace

void add_expert_loras(const Queue& queue, const SortedPairs& sorted, int blocks, const RowLoras& loras,
                      const ExpertLinear& linear) {
  const Grid grid = {.blocks = dim3(blocks, linear.modules), .threads = kThreads};
  with_type(queue, [&]<class T>(T) { launch(queue, add_unit_loras<T>, grid, sorted, loras, linear); });
}

}  // namespace lorafleet::kernels::cuda
