// The shrink: partial sums of strength × scale × A in, one for each split of the inputs.
#include "kernels/cuda/lora/lora.cuh"

namespace lorafleet::kernels::cuda {
namespace {

constexpr int kWarps = kSplitCols / kTileCols;
constexpr int kThreads = kWarps * kWarpSize;

// A block takes two groups of one split. Each warp holds one strip of both in registers, as the left operand,
// and passes the rows through it eight at a time.
template <class T>
__global__ void __launch_bounds__(kThreads, 2) shrink_narrow(const __grid_constant__ LoraArgs args) {
  // [turn, warp, group, row, rank]. Turns alternate, which saves a barrier.
  __shared__ float warp_sums[2][kWarps][kNarrowGroups][8][8];
  release_next();
  const int warp = threadIdx.x / kWarpSize, lane = threadIdx.x % kWarpSize, g = lane / 4, t = lane % 4;
  const int items = args.counts->shrink * args.splits;
  int turn = 0;
  for (int item = blockIdx.x; item < items; item += gridDim.x) {
    const LoraUnit unit = args.shrink_units[item / args.splits];
    const TargetEntry entry = entry_of(args, unit.term, unit.part);
    const int groups = min(kNarrowGroups, entry.groups - unit.first);
    if (groups <= 0) continue;
    const int split = item % args.splits, strip = split * kWarps + warp, col = strip * kTileCols + 8 * t;
    const int live_groups = strip * kTileCols < args.in_cols ? groups : 0;

    const uint4* tiles[kNarrowGroups] = {};
#pragma unroll
    for (int j = 0; j < kNarrowGroups; ++j) {
      if (j < live_groups)
        tiles[j] =
            tile_at(args, place_of(args, unit.term, entry.first_a + strip * entry.groups + unit.first + j));
    }
    StripOfA a;
    a.load(tiles);

    const float scale = entry.scale * unit.term.strength;
    for (int row = 0; row < unit.rows; row += 8, turn ^= 1) {
      const uint4* in = &eight_at(args.in, unit.first_row + row + g, args.in_stride, col);
      float c[4] = {};
      a.multiply<T>(c, in, row + g < unit.rows ? args.in_cols - col : 0);
#pragma unroll
      for (int i = 0; i < 4; ++i) warp_sums[turn][warp][i / 2][2 * t + i % 2][g] = c[i];
      __syncthreads();

      const int group = threadIdx.x / 64, r = threadIdx.x / 8 % 8, rank = threadIdx.x % 8;
      if (group >= groups || row + r >= unit.rows) continue;
      float total = 0;
#pragma unroll
      for (int w = 0; w < kWarps; ++w) total += warp_sums[turn][w][group][r][rank];
      const int sum = sum_index(args, unit.term, unit.first + group, unit.part, unit.first_row + row + r);
      partial_at(args, split, sum)[rank] = total * scale;
    }
  }
}

// A block takes up to 128 rows and eight groups of one split. Each warp's 16 rows are the left operand, and
// go straight to its registers; the tiles pass through shared memory, half a strip at a time.
template <class T>
__global__ void __launch_bounds__(kThreads, 2)
    shrink_wide(const __grid_constant__ LoraArgs args, int first_unit) {
  constexpr int kSteps = kTileSteps / 2, kStageCols = kTileCols / 2;
  static_assert(kWideRows == 16 * kWarps && kWideGroups == kWarps);
  __shared__ uint4 stages[2][kWideGroups][kSteps][kWarpSize];
  const int warp = threadIdx.x / kWarpSize, lane = threadIdx.x % kWarpSize, g = lane / 4, t = lane % 4;
  const LoraUnit unit = args.shrink_units[first_unit + blockIdx.x / args.splits];
  const TargetEntry entry = entry_of(args, unit.term, unit.part);
  const int groups = min(kWideGroups, entry.groups - unit.first);
  if (groups <= 0) return;
  const int split = blockIdx.x % args.splits, first_col = split * kSplitCols;
  const int cols = min(kSplitCols, args.in_cols - first_col),
            stage_count = (cols + kStageCols - 1) / kStageCols;

  // Warp j copies group j, and its lane s knows where strip s lies.
  unsigned place = 0;
  if (warp < groups && lane * kTileCols < cols) {
    place =
        place_of(args, unit.term, entry.first_a + (split * kWarps + lane) * entry.groups + unit.first + warp);
  }
  const int row = 16 * warp + g;
  const uint4* in = &eight_at(args.in, unit.first_row + row, args.in_stride, first_col + 8 * t);
  uint4 next[2][kSteps];
  const auto fetch = [&](int stage) {
    const uint4* tile =
        tile_at(args, __shfl_sync(kAllLanes, place, stage / 2)) + stage % 2 * kSteps * kWarpSize;
#pragma unroll
    for (int i = 0; i < kSteps; ++i) {
      if (warp < groups) copy_async(&stages[stage % 2][warp][i][lane], tile + i * kWarpSize + lane);
      const int col = stage * kStageCols + 32 * i;
#pragma unroll
      for (int h = 0; h < 2; ++h) {
        const bool live = row + 8 * h < unit.rows && col + 8 * t < cols;
        next[h][i] = live ? __ldcg(in + h * args.in_stride + col / 8) : uint4{};
      }
    }
    end_copy_group();
  };

  float c[kWideGroups][4] = {};
  fetch(0);
  for (int stage = 0; stage < stage_count; ++stage) {
    uint4 x[2][kSteps];
#pragma unroll
    for (int i = 0; i < 2 * kSteps; ++i) x[i % 2][i / 2] = next[i % 2][i / 2];
    await_copies<0>();
    __syncthreads();
    if (stage + 1 < stage_count) fetch(stage + 1);
    if (16 * warp >= unit.rows) continue;
#pragma unroll
    for (int j = 0; j < kWideGroups; ++j) {
      if (j >= groups) break;
#pragma unroll
      for (int i = 0; i < kSteps; ++i) {
        const uint4 a = stages[stage % 2][j][i][lane];
        multiply_16<T>(c[j], {x[0][i].x, x[1][i].x, x[0][i].y, x[1][i].y}, a.x, a.y);
        multiply_16<T>(c[j], {x[0][i].z, x[1][i].z, x[0][i].w, x[1][i].w}, a.z, a.w);
      }
    }
  }

  const float scale = entry.scale * unit.term.strength;
#pragma unroll
  for (int i = 0; i < 2 * kWideGroups; ++i) {
    const int j = i / 2, h = i % 2;
    if (j >= groups || row + 8 * h >= unit.rows) continue;
    const int sum = sum_index(args, unit.term, unit.first + j, unit.part, unit.first_row + row + 8 * h);
    reinterpret_cast<float2*>(partial_at(args, split, sum))[t] = {c[j][2 * h] * scale,
                                                                  c[j][2 * h + 1] * scale};
  }
}

// Sums of groups that this layer lacks come out as garbage, which no expand reads.
template <class T>
__global__ void finish_sums(const __grid_constant__ LoraArgs args, int sums) {
  release_next();
  await_inputs();
  const int i = blockIdx.x * kThreads + threadIdx.x;
  if (i < 2 * sums) reinterpret_cast<uint2*>(args.sums)[i] = add_partials<T>(args, i / 2, i % 2);
}

__global__ void join_partials(const __grid_constant__ LoraArgs args, int sums) {
  const int i = blockIdx.x * kThreads + threadIdx.x;
  if (i >= 8 * sums) return;
  float total = 0;
  for (int split = 0; split < args.splits; ++split) total += partial_at(args, split, 0)[i];
  args.partials[i] = total;
}

}  // namespace

// A shrink starts in order, so that the base GEMM takes its processors first.
void narrow_shrink(const Queue& queue, const LoraArgs& args, int blocks) {
  with_type(queue, [&]<class T>(T) {
    launch(queue, shrink_narrow<T>,
           {.blocks = dim3(blocks), .threads = kThreads, .carve_out = kLinearCarveOut}, args);
  });
}

void wide_shrink(const Queue& queue, const LoraArgs& args, UnitRange units) {
  with_type(queue, [&]<class T>(T) {
    launch(queue, shrink_wide<T>, {.blocks = dim3(units.count * args.splits), .threads = kThreads}, args,
           units.first);
  });
}

void join_splits(const Queue& queue, const LoraArgs& args, int sums) {
  launch(queue, join_partials, {.blocks = dim3(divide_up(8 * sums, kThreads)), .threads = kThreads}, args,
         sums);
}

void round_sums(const Queue& queue, const LoraArgs& args, int sums) {
  with_type(queue, [&]<class T>(T) {
    launch(queue, finish_sums<T>,
           {.blocks = dim3(divide_up(2 * sums, kThreads)), .threads = kThreads, .start = Start::kEarly}, args,
           sums);
  });
}

}  // namespace lorafleet::kernels::cuda
