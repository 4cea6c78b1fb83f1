// The expand: B times the shrink's sums, added over a stack's adapters in their order.
//
// B is the left operand. A warp takes a quarter of a strip, and its lane 4g + t ends with columns [8g, 8g +
// 8) of rows 2t and 2t + 1 of every eight rows.
#include <algorithm>

#include "kernels/cuda/lora.cuh"

namespace lorafleet::kernels::cuda {
namespace {

constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kWarpCols = kTileCols / kWarps;
constexpr int kWarpVectors = kTileVectors / kWarps;

// Eight rows of a warp's 64 columns.
struct Product {
  float c[4][4];

  __device__ Floats row(int which) const {
    Floats values;
#pragma unroll
    for (int i = 0; i < 8; ++i) values.at[i] = c[i / 2][i % 2 * 2 + which];
    return values;
  }
};

template <class T>
__device__ void add_group(Product& product, const uint4 (&b)[2], unsigned sums) {
#pragma unroll
  for (int f = 0; f < 2; ++f) {
    multiply_8<T>(product.c[2 * f], b[f].x, b[f].y, sums);
    multiply_8<T>(product.c[2 * f + 1], b[f].z, b[f].w, sums);
  }
}

template <class T>
__device__ void add_two_groups(Product& product, const uint4 (&b)[2][2], unsigned sums0, unsigned sums1) {
#pragma unroll
  for (int f = 0; f < 2; ++f) {
    multiply_16<T>(product.c[2 * f], {b[0][f].x, b[0][f].y, b[1][f].x, b[1][f].y}, sums0, sums1);
    multiply_16<T>(product.c[2 * f + 1], {b[0][f].z, b[0][f].w, b[1][f].z, b[1][f].w}, sums0, sums1);
  }
}

// ---- Narrow

constexpr int kRingTiles = 8;
constexpr int kPassGroups = 16;

struct NarrowShared {
  uint4 ring[kRingTiles][kTileVectors];  // A lane reads only what it copied, so the ring needs no barrier.
  uint2 sums[kPassGroups][kNarrowRows][2];
  unsigned places[kThreads];
};

// At most one tile a thread: some groups of some strips of one term.
struct Pass {
  int first_group, groups, first_strip, strips;
  bool adds;  // To what an earlier pass left in the delta.
};

template <class T>
__device__ void store_delta(const LoraArgs& args, const LoraUnit& unit, int strip,
                            const Product (&products)[2], bool adds) {
  const int warp = threadIdx.x / kWarpSize, lane = threadIdx.x % kWarpSize;
  const int col = args.part_starts[unit.part] + strip * kTileCols + warp * kWarpCols + lane / 4 * 8;
  if (col >= args.part_starts[unit.part + 1]) return;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int row = i / 2 * 8 + lane % 4 * 2 + i % 2;
    if (row >= unit.rows) break;
    uint4& delta = eight_at(args.delta, unit.first_row + row, args.out_cols, col);
    Floats values = products[i / 2].row(i % 2);
    if (adds) values += unpack<T>(delta);
    delta = pack<T>(values);
  }
}

// Streams the pass's tiles through the ring, so that the bytes in flight do not depend on the rank.
template <class T>
__device__ void run_pass(const LoraArgs& args, const LoraUnit& unit, const LoraTerm& term,
                         const TargetEntry& entry, const Pass& pass, NarrowShared& shared) {
  const int thread = threadIdx.x, lane = thread % kWarpSize, own = thread / kWarpSize * kWarpVectors + lane;
  const int tiles = pass.groups * pass.strips;
  if (thread < tiles) {
    const int strip = pass.first_strip + thread / pass.groups,
              group = pass.first_group + thread % pass.groups;
    shared.places[thread] = place_of(args, term, entry.first_b + strip * entry.groups + group);
  }
  __syncthreads();
  const auto fetch = [&](unsigned tile) {
    if (tile < tiles) {
      const uint4* from = tile_at(args, shared.places[tile]) + own;
      copy_async(&shared.ring[tile % kRingTiles][own], from);
      copy_async(&shared.ring[tile % kRingTiles][own + kWarpSize], from + kWarpSize);
    }
    end_copy_group();
  };
#pragma unroll
  for (int tile = 0; tile < kRingTiles; ++tile) fetch(tile);

  await_inputs();
  for (int i = thread; i < pass.groups * unit.rows * 2; i += kThreads) {
    const int group = i / 2 / unit.rows, row = i / 2 % unit.rows;
    const int sum = sum_index(args, term, pass.first_group + group, unit.part, unit.first_row + row);
    shared.sums[group][row][i % 2] = add_partials<T>(args, sum, i % 2);
  }
  __syncthreads();

  // Rows past the unit's take stale sums; their products are never stored.
  unsigned tile = 0;
  for (int strip = 0; strip < pass.strips; ++strip) {
    Product products[2] = {};
#pragma unroll 1
    for (int group = 0; group < pass.groups; ++group, ++tile) {
      await_copies<kRingTiles - 1>();
      const uint4 b[2] = {shared.ring[tile % kRingTiles][own],
                          shared.ring[tile % kRingTiles][own + kWarpSize]};
      const auto* sums = reinterpret_cast<const unsigned*>(shared.sums[group]);
      add_group<T>(products[0], b, sums[lane]);
      if (unit.rows > 8) add_group<T>(products[1], b, sums[kWarpSize + lane]);
      fetch(tile + kRingTiles);
    }
    store_delta<T>(args, unit, pass.first_strip + strip, products, pass.adds);
  }
  __syncthreads();
}

template <class T>
__global__ void __launch_bounds__(kThreads, 4) expand_narrow(const __grid_constant__ LoraArgs args) {
  __shared__ NarrowShared shared;
  release_next();
  const int units = args.counts->expand;
  for (int index = blockIdx.x; index < units; index += gridDim.x) {
    const LoraUnit unit = args.expand_units[index];
    const int end = unit.first + unit.count;
    bool written = false;
    for (int i = 0; i <= unit.more_terms; ++i) {
      const LoraTerm term = i == 0 ? unit.term : args.terms[unit.term_index + i];
      const TargetEntry entry = entry_of(args, term, unit.part);
      for (int group = 0; group < entry.groups; group += kPassGroups, written = true) {
        const int groups = min(kPassGroups, entry.groups - group), strips = kThreads / groups;
        for (int strip = unit.first; strip < end; strip += strips) {
          run_pass<T>(args, unit, term, entry, {group, groups, strip, min(strips, end - strip), written},
                      shared);
        }
      }
    }
    if (written) continue;
    await_inputs();  // The module is changed only in other layers.
    for (int strip = unit.first; strip < end; ++strip) store_delta<T>(args, unit, strip, {}, false);
  }
  if (blockIdx.x == 0) await_inputs();
}

// ---- Wide

// A block takes 64 rows of two halves of 128 columns: neighbours, or the same columns of gate and up.
constexpr int kWideThreads = 256;
constexpr int kBlockRows = 64;
constexpr int kHalfCols = 128;
constexpr int kHalfVectors = kTileVectors / 2;
constexpr int kStageGroups = kWideThreads / kWarpSize;  // A warp copies each.
constexpr int kRowBlocks = kWideRows / kBlockRows;

struct ExpandStage {
  uint4 b[2][kStageGroups][kHalfVectors];
  uint4 sums[2][kStageGroups][kBlockRows];
};

struct WideBlock {
  LoraUnit unit;
  int first_row, rows;
  int parts[2], first_cols[2];  // Of each half; its columns count from its part's start.

  // A warp takes 16 rows and 64 columns of both halves. These give a lane's i-th row, and its first column.
  __device__ static int lane_row(int i) {
    return threadIdx.x / 64 * 16 + i / 2 * 8 + threadIdx.x % 4 * 2 + i % 2;
  }
  __device__ int lane_col(int half) const { return first_cols[half] + threadIdx.x % 64 / 4 * 8; }
};

__device__ WideBlock wide_block(const LoraArgs& args, int first_unit) {
  const LoraUnit unit = args.expand_units[first_unit + blockIdx.y / kRowBlocks];
  const int row = blockIdx.y % kRowBlocks * kBlockRows;
  return {unit, unit.first_row + row, min(kBlockRows, unit.rows - row)};
}

// Starts to copy groups from `first` on. An odd last one gets a partner of zeros.
__device__ void fetch_half(const LoraArgs& args, const WideBlock& block, const LoraTerm& term,
                           const TargetEntry& entry, int half, int first, ExpandStage& stage) {
  const int warp = threadIdx.x / kWarpSize, lane = threadIdx.x % kWarpSize;
  if (first + warp / 2 * 2 >= entry.groups) return;
  const bool live = first + warp < entry.groups;
  const int group = min(first + warp, entry.groups - 1), col = block.first_cols[half];
  const uint4* sums = reinterpret_cast<const uint4*>(args.sums) +
                      sum_index(args, term, group, block.parts[half], block.first_row);
#pragma unroll
  for (int i = 0; i < kBlockRows; i += kWarpSize) {
    copy_async(&stage.sums[half][warp][i + lane], sums + i + lane, live && i + lane < block.rows);
  }
  const uint4* tile =
      tile_at(args, place_of(args, term, entry.first_b + col / kTileCols * entry.groups + group)) +
      col % kTileCols;
#pragma unroll
  for (int i = 0; i < kHalfVectors; i += kWarpSize)
    copy_async(&stage.b[half][warp][i + lane], tile + i + lane, live);
}

template <class T>
__device__ void add_half(const ExpandStage& stage, int half, int groups, Product (&products)[2]) {
  const int lane = threadIdx.x % kWarpSize, own = threadIdx.x / kWarpSize % 2 * kWarpVectors + lane;
#pragma unroll 1
  for (int group = 0; group < groups; group += 2) {
    const uint4 *first = stage.b[half][group] + own, *second = first + kHalfVectors;
    const uint4 b[2][2] = {{first[0], first[kWarpSize]}, {second[0], second[kWarpSize]}};
    const auto* sums =
        reinterpret_cast<const unsigned*>(&stage.sums[half][group][threadIdx.x / 64 * 16]) + lane;
#pragma unroll
    for (int n = 0; n < 2; ++n)
      add_two_groups<T>(products[n], b, sums[n * kWarpSize], sums[n * kWarpSize + 4 * kBlockRows]);
  }
}

// `products` is [half, eight rows].
template <class T>
__device__ void add_terms(const LoraArgs& args, const WideBlock& block, Product (&products)[2][2]) {
  extern __shared__ uint4 ring[];
  ExpandStage& stage = *reinterpret_cast<ExpandStage*>(ring);
  for (int i = 0; i <= block.unit.more_terms; ++i) {
    const LoraTerm term = i == 0 ? block.unit.term : args.terms[block.unit.term_index + i];
    const TargetEntry entries[2] = {entry_of(args, term, block.parts[0]),
                                    entry_of(args, term, block.parts[1])};
    for (int first = 0; first < max(entries[0].groups, entries[1].groups); first += kStageGroups) {
      if (i > 0 || first > 0) __syncthreads();
#pragma unroll
      for (int half = 0; half < 2; ++half) fetch_half(args, block, term, entries[half], half, first, stage);
      end_copy_group();
      await_copies<0>();
      __syncthreads();
#pragma unroll
      for (int half = 0; half < 2; ++half)
        add_half<T>(stage, half, min(kStageGroups, entries[half].groups - first), products[half]);
    }
  }
}

template <class T>
__global__ void __launch_bounds__(kWideThreads, 2)
    expand_wide(const __grid_constant__ LoraArgs args, int first_unit) {
  WideBlock block = wide_block(args, first_unit);
  await_inputs();
  if (block.rows <= 0 || blockIdx.x >= block.unit.count) return;
  const int part = block.unit.part;
#pragma unroll
  for (int half = 0; half < 2; ++half)
    block.parts[half] = part, block.first_cols[half] = blockIdx.x * kTileCols + half * kHalfCols;
  Product products[2][2] = {};
  add_terms<T>(args, block, products);
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const int half = i % 2, r = i / 2, col = args.part_starts[part] + block.lane_col(half);
    if (block.lane_row(r) >= block.rows || col >= args.part_starts[part + 1]) continue;
    eight_at(args.delta, block.first_row + block.lane_row(r), args.out_cols, col) =
        pack<T>(products[half][r / 2].row(r % 2));
  }
}

template <class T>
__global__ void __launch_bounds__(kWideThreads, 2)
    expand_wide_swiglu(const __grid_constant__ LoraArgs args, int first_unit, const SwigluArgs swiglu) {
  WideBlock block = wide_block(args, first_unit);
  await_inputs();
  if (block.rows <= 0) return;
#pragma unroll
  for (int half = 0; half < 2; ++half)
    block.parts[half] = half, block.first_cols[half] = blockIdx.x * kHalfCols;

  // y travels while the tiles do, to shared memory behind the stage.
  extern __shared__ uint4 ring[];
  uint4* y = ring + sizeof(ExpandStage) / sizeof(uint4) + threadIdx.x;
  const int cols = args.part_starts[1], col = block.lane_col(0), live_rows = col < cols ? block.rows : 0;
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const int row = block.lane_row(i / 2);
    copy_async(y + i * kWideThreads, &eight_at(swiglu.y, block.first_row + row, 2 * cols, i % 2 * cols + col),
               row < live_rows);
  }
  end_copy_group();
  Product products[2][2] = {};
  add_terms<T>(args, block, products);

  await_copies<0>();
#pragma unroll
  for (int r = 0; r < 4; ++r) {
    if (block.lane_row(r) >= live_rows) break;
    Floats values[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      values[half] = products[half][r / 2].row(r % 2);
      values[half] += unpack<T>(y[(2 * r + half) * kWideThreads]);
      if (swiglu.bias != nullptr) values[half] += load_floats(swiglu.bias + half * cols + col);
    }
#pragma unroll
    for (int i = 0; i < 8; ++i) values[1].at[i] *= silu(values[0].at[i]);
    eight_at(swiglu.out, block.first_row + block.lane_row(r), cols, col) = pack<T>(values[1]);
  }
}

// `block_cols` is how many of a part's columns a block takes.
Grid wide_grid(const LoraArgs& args, UnitRange units, int block_cols) {
  int cols = 0;
  for (int part = 0; part < args.parts; ++part)
    cols = std::max(cols, args.part_starts[part + 1] - args.part_starts[part]);
  return {.blocks = dim3(divide_up(cols, block_cols), units.count * kRowBlocks),
          .threads = kWideThreads,
          .shared_bytes = sizeof(ExpandStage),
          .start = Start::kEarly};
}

}  // namespace

void narrow_expand(const Queue& queue, const LoraArgs& args, int blocks) {
  with_type(queue, [&]<class T>(T) {
    launch(
        queue, expand_narrow<T>,
        {.blocks = dim3(blocks), .threads = kThreads, .start = Start::kEarly, .carve_out = kLinearCarveOut},
        args);
  });
}

void wide_expand(const Queue& queue, const LoraArgs& args, UnitRange units) {
  with_type(queue, [&]<class T>(T) {
    launch(queue, expand_wide<T>, wide_grid(args, units, kTileCols), args, units.first);
  });
}

void wide_expand_swiglu(const Queue& queue, const LoraArgs& args, UnitRange units, const SwigluArgs& swiglu) {
  Grid grid = wide_grid(args, units, kHalfCols);
  grid.shared_bytes += 2 * kBlockRows * kHalfCols * sizeof(uint16_t);
  with_type(queue,
            [&]<class T>(T) { launch(queue, expand_wide_swiglu<T>, grid, args, units.first, swiglu); });
}

}  // namespace lorafleet::kernels::cuda
