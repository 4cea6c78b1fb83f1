// The shrink: partial sums of strength × scale × A in, one for each split of the inputs.
#include "kernels/cuda/lora.cuh"

namespace lorafleet::kernels::cuda {
namespace {

constexpr int kWarps = kSplitCols / kTileCols;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kTileSteps = kTileVectors / kWarpSize;  // A warp reads a tile in steps of 32 columns.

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

    unsigned places[kNarrowGroups] = {};
#pragma unroll
    for (int j = 0; j < kNarrowGroups; ++j) {
      if (j < live_groups)
        places[j] = place_of(args, unit.term, entry.first_a + strip * entry.groups + unit.first + j);
    }
    uint4 a[kNarrowGroups][kTileSteps];
#pragma unroll
    for (int j = 0; j < kNarrowGroups; ++j) {
      const uint4* tile = tile_at(args, places[j]) + lane;
#pragma unroll
      for (int i = 0; i < kTileSteps; ++i)
        a[j][i] = j < live_groups ? load_once(tile + i * kWarpSize) : uint4{};
    }

    const float scale = entry.scale * unit.term.strength;
    for (int row = 0; row < unit.rows; row += 8, turn ^= 1) {
      const uint4* in = &eight_at(args.in, unit.first_row + row + g, args.in_cols, col);
      const int live_cols = row + g < unit.rows ? args.in_cols - col : 0;
      uint4 x[kTileSteps];
#pragma unroll
      for (int i = 0; i < kTileSteps; ++i) x[i] = 32 * i < live_cols ? in[4 * i] : uint4{};
      float c[4] = {};
#pragma unroll
      for (int i = 0; i < kTileSteps; ++i) {
        multiply_16<T>(c, {a[0][i].x, a[1][i].x, a[0][i].y, a[1][i].y}, x[i].x, x[i].y);
        multiply_16<T>(c, {a[0][i].z, a[1][i].z, a[0][i].w, a[1][i].w}, x[i].z, x[i].w);
      }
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

constexpr int kStageSteps = 2;
constexpr int kStageCols = 32 * kStageSteps;
constexpr int kStages = 4;

// Warp w copies its own 16 rows, and group w for all.
struct ShrinkStage {
  uint4 x[kWarps][kStageSteps][2][kWarpSize];  // Rows g and g + 8.
  uint4 a[kWideGroups][kStageSteps][kWarpSize];
};

template <class T, int Groups>
__device__ void add_stage(const ShrinkStage& stage, float (&c)[kWideGroups][4]) {
  const int warp = threadIdx.x / kWarpSize, lane = threadIdx.x % kWarpSize;
#pragma unroll
  for (int i = 0; i < kStageSteps; ++i) {
    const uint4 low = stage.x[warp][i][0][lane], high = stage.x[warp][i][1][lane];
#pragma unroll
    for (int j = 0; j < Groups; ++j) {
      const uint4 a = stage.a[j][i][lane];
      multiply_16<T>(c[j], {low.x, high.x, low.y, high.y}, a.x, a.y);
      multiply_16<T>(c[j], {low.z, high.z, low.w, high.w}, a.z, a.w);
    }
  }
}

// A block takes up to 128 rows and eight groups of one split, through a ring of stages. Each warp's 16 rows
// are the left operand.
template <class T>
__global__ void __launch_bounds__(kThreads, 2)
    shrink_wide(const __grid_constant__ LoraArgs args, int first_unit) {
  static_assert(kWideRows == 16 * kWarps && kWideGroups == kWarps);
  extern __shared__ uint4 ring[];
  auto* stages = reinterpret_cast<ShrinkStage*>(ring);
  const int warp = threadIdx.x / kWarpSize, lane = threadIdx.x % kWarpSize, g = lane / 4, t = lane % 4;
  const LoraUnit unit = args.shrink_units[first_unit + blockIdx.x / args.splits];
  const TargetEntry entry = entry_of(args, unit.term, unit.part);
  const int groups = min(kWideGroups, entry.groups - unit.first);
  if (groups <= 0) return;
  const int split = blockIdx.x % args.splits, first_col = split * kSplitCols;
  const int cols = min(kSplitCols, args.in_cols - first_col);

  unsigned place = 0;  // Lane s knows where the warp's tile of strip s lies.
  if (warp < groups && lane * kTileCols < cols) {
    place =
        place_of(args, unit.term, entry.first_a + (split * kWarps + lane) * entry.groups + unit.first + warp);
  }
  const int row = 16 * warp + g;
  const uint4* in = &eight_at(args.in, unit.first_row + row, args.in_cols, first_col + 8 * t);
  const auto fetch = [&](int index) {
    ShrinkStage& stage = stages[index % kStages];
    const int stage_col = index * kStageCols;
    const uint4* tile = tile_at(args, __shfl_sync(kAllLanes, place, stage_col / kTileCols));
#pragma unroll
    for (int i = 0; i < kStageSteps && stage_col < cols; ++i) {
      const int col = stage_col + 32 * i;
      if (warp < groups) copy_async(&stage.a[warp][i][lane], tile + col % kTileCols + lane);
#pragma unroll
      for (int h = 0; h < 2; ++h) {
        copy_async(&stage.x[warp][i][h][lane], in + h * args.in_cols + col / 8,
                   row + 8 * h < unit.rows && col + 8 * t < cols);
      }
    }
    end_copy_group();
  };

  // Groups past the unit's multiply stale tiles, and are never stored.
  float c[kWideGroups][4] = {};
  for (int index = 0; index < kStages - 1; ++index) fetch(index);
  for (int index = 0; index * kStageCols < cols; ++index) {
    await_copies<kStages - 2>();
    __syncthreads();
    fetch(index + kStages - 1);
    if (16 * warp >= unit.rows) continue;
    const ShrinkStage& stage = stages[index % kStages];
    groups <= 2   ? add_stage<T, 2>(stage, c)
    : groups <= 4 ? add_stage<T, 4>(stage, c)
                  : add_stage<T, 8>(stage, c);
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

// Sums of narrow units, and of groups that this layer lacks, come out as garbage, which no expand reads.
template <class T>
__global__ void finish_sums(const __grid_constant__ LoraArgs args, int sums) {
  release_next();
  await_inputs();
  const int i = blockIdx.x * kThreads + threadIdx.x;
  if (i < 2 * sums) reinterpret_cast<uint2*>(args.sums)[i] = add_partials<T>(args, i / 2, i % 2);
}

}  // namespace

// A shrink starts in order, so that the base GEMM takes its processors first.
void narrow_shrink(const Queue& queue, const LoraArgs& args, int blocks) {
  with_type(queue, [&]<class T>(T) {
    launch(queue, shrink_narrow<T>,
           {.blocks = dim3(blocks), .threads = kThreads, .carve_out = kLinearCarveOut}, args);
  });
}

void wide_shrink(const Queue& queue, const LoraArgs& args, UnitRange units, int sums) {
  with_type(queue, [&]<class T>(T) {
    const Grid grid = {.blocks = dim3(units.count * args.splits),
                       .threads = kThreads,
                       .shared_bytes = kStages * sizeof(ShrinkStage),
                       .carve_out = 100};
    launch(queue, shrink_wide<T>, grid, args, units.first);
    launch(queue, finish_sums<T>,
           {.blocks = dim3(divide_up(2 * sums, kThreads)), .threads = kThreads, .start = Start::kEarly}, args,
           sums);
  });
}

}  // namespace lorafleet::kernels::cuda
