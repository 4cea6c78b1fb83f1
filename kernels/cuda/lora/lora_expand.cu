// The expand: B times the shrink's sums, added over a stack's adapters in their order.
//
// B is the left operand. A warp takes a quarter of a strip, and its lane 4g + t ends with columns [8g, 8g +
// 8) of rows 2t and 2t + 1 of every eight rows.
#include <algorithm>

#include "kernels/cuda/lora/lora.cuh"

namespace lorafleet::kernels::cuda {
namespace {

constexpr int kWarps = kTileCols / kExpandCols;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kWarpVectors = kTileVectors / kWarps;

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
                            const Expanded (&products)[2], bool adds) {
  const int warp = threadIdx.x / kWarpSize, lane = threadIdx.x % kWarpSize;
  const int col = args.part_starts[unit.part] + strip * kTileCols + warp * kExpandCols + lane / 4 * 8;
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
    Expanded products[2] = {};
#pragma unroll 1
    for (int group = 0; group < pass.groups; ++group, ++tile) {
      await_copies<kRingTiles - 1>();
      const uint4 b[2] = {shared.ring[tile % kRingTiles][own],
                          shared.ring[tile % kRingTiles][own + kWarpSize]};
      const auto* sums = reinterpret_cast<const unsigned*>(shared.sums[group]);
      products[0].add_group<T>(b, sums[lane]);
      if (unit.rows > 8) products[1].add_group<T>(b, sums[kWarpSize + lane]);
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

constexpr int kPassRows = 32;
constexpr int kPassProducts = kPassRows / 8;

// Adds one part's products for 32 rows from `row`. The first rows bring the tiles into L1 for the others.
template <class T>
__device__ void add_terms(const LoraArgs& args, const LoraUnit& unit, int part, int row,
                          Expanded (&products)[kPassProducts]) {
  const int lane = threadIdx.x % kWarpSize, own = threadIdx.x / kWarpSize * kWarpVectors + lane;
  const int live_rows = unit.rows - row - lane / 4;
  for (int i = 0; i <= unit.more_terms; ++i) {
    const LoraTerm term = i == 0 ? unit.term : args.terms[unit.term_index + i];
    const TargetEntry entry = entry_of(args, term, part);
    const int group_words = args.parts * term.rows * 4;
    for (int first = 0; first < entry.groups; first += kWarpSize) {
      const int groups = min(kWarpSize, entry.groups - first);
      const unsigned place =
          place_of(args, term, entry.first_b + blockIdx.x * entry.groups + first + min(lane, groups - 1));
      const unsigned* sums = reinterpret_cast<const unsigned*>(args.sums) +
                             size_t{4} * sum_index(args, term, first, part, unit.first_row + row) + lane;
#pragma unroll 1
      for (int group = 0; group < groups; group += 2, sums += 2 * group_words) {
        // An odd last group pairs with itself and zeros.
        uint4 b[2][2];
        unsigned v[2][kPassProducts];
#pragma unroll
        for (int j = 0; j < 2; ++j) {
          const uint4* tile = tile_at(args, __shfl_sync(kAllLanes, place, group + j)) + own;
          b[j][0] = __ldg(tile), b[j][1] = __ldg(tile + kWarpSize);
#pragma unroll
          for (int n = 0; n < kPassProducts; ++n) {
            v[j][n] = group + j < groups && 8 * n < live_rows ? sums[j * group_words + n * kWarpSize] : 0;
          }
        }
#pragma unroll
        for (int n = 0; n < kPassProducts; ++n) products[n].add_two_groups<T>(b[0], b[1], v[0][n], v[1][n]);
      }
    }
  }
}

// Of the eight rows that a lane holds of a pass, the i-th.
__device__ int lane_row(int i) { return i / 2 * 8 + threadIdx.x % 4 * 2 + i % 2; }

__device__ int lane_col() { return blockIdx.x * kTileCols + threadIdx.x / 4 * 8; }

// A block takes strip blockIdx.x of a unit.
template <class T>
__global__ void __launch_bounds__(kThreads, 4)
    expand_wide(const __grid_constant__ LoraArgs args, int first_unit) {
  const LoraUnit unit = args.expand_units[first_unit + blockIdx.y];
  await_inputs();
  if (blockIdx.x >= unit.count) return;
  const int col = args.part_starts[unit.part] + lane_col();
  for (int row = 0; row < unit.rows; row += kPassRows) {
    Expanded products[kPassProducts] = {};
    add_terms<T>(args, unit, unit.part, row, products);
    const int live_rows = col < args.part_starts[unit.part + 1] ? unit.rows - row : 0;
#pragma unroll
    for (int i = 0; i < 2 * kPassProducts; ++i) {
      if (lane_row(i) >= live_rows) break;
      eight_at(args.delta, unit.first_row + row + lane_row(i), args.out_cols, col) =
          pack<T>(products[i / 2].row(i % 2));
    }
  }
}

template <class T>
__global__ void __launch_bounds__(kThreads, 3)
    expand_wide_swiglu(const __grid_constant__ LoraArgs args, int first_unit, const SwigluArgs swiglu) {
  const LoraUnit unit = args.expand_units[first_unit + blockIdx.y];
  const int col = lane_col(), cols = args.part_starts[1];
  await_inputs();
  for (int row = 0; row < unit.rows; row += kPassRows) {
    const int live_rows = col < cols ? unit.rows - row : 0;
    uint4 y[2][2 * kPassProducts];  // [part, row]
#pragma unroll
    for (int i = 0; i < 4 * kPassProducts; ++i) {
      const int part = i / (2 * kPassProducts), r = i % (2 * kPassProducts);
      const uint4* from =
          &eight_at(swiglu.y, unit.first_row + row + lane_row(r), 2 * cols, part * cols + col);
      y[part][r] = lane_row(r) < live_rows ? __ldcg(from) : uint4{};
    }
#pragma unroll
    for (int part = 0; part < 2; ++part) {
      Expanded products[kPassProducts] = {};
      add_terms<T>(args, unit, part, row, products);
#pragma unroll
      for (int r = 0; r < 2 * kPassProducts; ++r) {
        if (lane_row(r) >= live_rows) break;
        Floats values = products[r / 2].row(r % 2);
        values += unpack<T>(y[part][r]);
        if (swiglu.bias != nullptr) values += load_floats(swiglu.bias + part * cols + col);
        if (part == 0) {
          y[0][r] = pack<T>(values);
          continue;
        }
        const Floats gate = unpack<T>(y[0][r]);
#pragma unroll
        for (int i = 0; i < 8; ++i) values.at[i] *= silu(gate.at[i]);
        eight_at(swiglu.out, unit.first_row + row + lane_row(r), cols, col) = pack<T>(values);
      }
    }
  }
}

Grid wide_grid(const LoraArgs& args, UnitRange units) {
  int strips = 0;
  for (int part = 0; part < args.parts; ++part) {
    strips = std::max(strips, model::strips_of(args.part_starts[part + 1] - args.part_starts[part]));
  }
  return {.blocks = dim3(strips, units.count), .threads = kThreads, .start = Start::kEarly};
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
  with_type(queue,
            [&]<class T>(T) { launch(queue, expand_wide<T>, wide_grid(args, units), args, units.first); });
}

void wide_expand_swiglu(const Queue& queue, const LoraArgs& args, UnitRange units, const SwigluArgs& swiglu) {
  with_type(queue, [&]<class T>(T) {
    launch(queue, expand_wide_swiglu<T>, wide_grid(args, units), args, units.first, swiglu);
  });
}

}  // namespace lorafleet::kernels::cuda
