// The weights are the left operand, 16 outputs at a time, and the rows the right one, 8 at a time. Both hold
// inputs [8t, 8t + 8) of a step in lane 4g + t, which only reorders the sum.
#include <algorithm>

#include "base/error.h"
#include "kernels/cuda/linear/block_chunk.cuh"
#include "kernels/cuda/linear/product.h"

namespace lorafleet::kernels::cuda {
namespace {

constexpr int kWarps = 8;
constexpr int kThreads = kWarps * kWarpSize;

// The block's warps either split the inputs, so that even a small matrix fills the GPU, or the outputs, so
// that they share the rows in the cache.
template <UnitRows Rows, int Splits>
struct Form {
  static constexpr int kRows = static_cast<int>(Rows);
  static constexpr int kProducts = kRows / 8;
  static constexpr int kTiles = Rows == UnitRows::kFew ? 1 : 2;  // Of a warp.
  static constexpr int kSplits = Splits;
  static constexpr int kBlockTiles = kTiles * kWarps / kSplits;
  static constexpr int kVectorsAtOnce =
      Rows == UnitRows::kMany ? 1 : 4 / kTiles;  // Of a lane, for each tile.
  using Sums = float[kTiles][kProducts][4];
};

static_assert(Form<UnitRows::kMany, 1>::kBlockTiles * kPackedRows == kManyRowsOuts);

// The grid is (units, outputs, parts).
struct Product {
  ProductArgs args;
  const PackedPart* parts;
  int in_cols;
  int first_unit;
  uint16_t* ordered;  // [the grid's units, parts, unit_rows, ordered_cols]
  int ordered_cols;

  // Its count is 0 past the last.
  __device__ PairUnit unit() const {
    const int index = first_unit + blockIdx.x, most = static_cast<int>(args.unit_rows);
    if (args.sorted.units == nullptr) return {0, index * most, min(most, args.rows - index * most)};
    return index < *args.sorted.unit_count ? args.sorted.units[index] : PairUnit{};
  }
  __device__ PackedPart part_of(const PairUnit& unit) const {
    return parts[unit.expert * args.parts + blockIdx.z];
  }
  __device__ int pair_of(const PairUnit& unit, int row) const {
    return args.sorted.units != nullptr ? args.sorted.pairs[unit.first + row] : unit.first + row;
  }
  __device__ const uint16_t* inputs_of(const PairUnit& unit, int row) const {
    return args.in + static_cast<int64_t>(pair_of(unit, row) / args.sorted.pairs_per_row) * args.in_stride +
           blockIdx.z * args.in_part_stride;
  }
  __device__ uint16_t* ordered_inputs_of(int row) const {
    const int64_t first_row = (blockIdx.x * args.parts + blockIdx.z) * static_cast<int>(args.unit_rows);
    return ordered + (first_row + row) * ordered_cols;
  }
};

// Here blockIdx.y is a row of the unit.
__global__ void __launch_bounds__(kThreads) order_inputs(const __grid_constant__ Product product) {
  const PairUnit unit = product.unit();
  if (static_cast<int>(blockIdx.y) >= unit.count) return;
  const PackedPart part = product.part_of(unit);
  if (part.order == nullptr) return;
  const uint16_t* from = product.inputs_of(unit, blockIdx.y);
  uint16_t* to = product.ordered_inputs_of(blockIdx.y);
#pragma unroll 4
  for (int col = threadIdx.x; col < part.chunks * kPackedCols; col += kThreads) {
    const int input = part.order[col];
    to[col] = input >= 0 ? from[input] : 0;
  }
}

// The rows that a lane reads: row g of every eight, or else the last. Past `cols` they count as zeros.
struct LaneRows {
  const uint4* first;
  const volatile unsigned* offsets;  // In shared memory, where they must stay: the sums need the registers.
  int count;                         // The unit's.
  int cols;

  __device__ const uint4* at(int eighth) const { return first + offsets[8 * eighth]; }
};

template <class T, class F, Coding C>
__device__ void add_step(const PackedChunk<T, C> (&chunks)[F::kTiles], int step, int col,
                         const LaneRows& rows, typename F::Sums& sums) {
  uint4 weights[F::kTiles][2];
#pragma unroll
  for (int i = 0; i < 2 * F::kTiles; ++i) weights[i / 2][i % 2] = chunks[i / 2].values(step, i % 2);
#pragma unroll
  for (int n = 0; n < F::kProducts; ++n) {
    if (n > 0 && 8 * n >= rows.count) break;
    const uint4 x = col < rows.cols ? rows.at(n)[col / 8] : uint4{};
#pragma unroll
    for (int tile = 0; tile < F::kTiles; ++tile) {
      const uint4 &low = weights[tile][0], &high = weights[tile][1];
      float unscaled[4] = {};
      constexpr bool kIsWhole = C == Coding::kFloat || C == kAnyBlocks;
      float (&c)[4] = kIsWhole ? sums[tile][n] : unscaled;
      multiply_16<T>(c, {low.x, high.x, low.y, high.y}, x.x, x.y);
      multiply_16<T>(c, {low.z, high.z, low.w, high.w}, x.z, x.w);
      if constexpr (!kIsWhole) {
#pragma unroll
        for (int i = 0; i < 4; ++i) sums[tile][n][i] += chunks[tile].scale(step, i / 2) * unscaled[i];
      }
    }
  }
}

// The same on the tensor cores for 8 bits. A second product takes the zero points off.
template <class T, class F, Coding C>
__device__ void add_byte_step(const PackedChunk<T, C> (&chunks)[F::kTiles], int step, int col,
                              const LaneRows& rows, typename F::Sums& sums) {
#pragma unroll
  for (int n = 0; n < F::kProducts; ++n) {
    if (n > 0 && 8 * n >= rows.count) break;
    const uint2 x = col < rows.cols ? reinterpret_cast<const uint2*>(rows.at(n))[col / 8] : uint2{};
#pragma unroll
    for (int tile = 0; tile < F::kTiles; ++tile) {
      const uint2 low = chunks[tile].bytes(step, 0), high = chunks[tile].bytes(step, 1);
      float unscaled[4] = {};
      if constexpr (C == Coding::kFp8) {
        multiply_fp8(unscaled, {low.x, high.x, low.y, high.y}, x.x, x.y);
      } else {
        const unsigned low_zeros = chunks[tile].zero(step, 0) * 0x01010101,
                       high_zeros = chunks[tile].zero(step, 1) * 0x01010101;
        int of_codes[4] = {}, of_zeros[4] = {};
        multiply_int8(of_codes, {low.x, high.x, low.y, high.y}, x.x, x.y);
        multiply_int8(of_zeros, {low_zeros, high_zeros, low_zeros, high_zeros}, x.x, x.y);
#pragma unroll
        for (int i = 0; i < 4; ++i) unscaled[i] = static_cast<float>(of_codes[i] - of_zeros[i]);
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) sums[tile][n][i] += chunks[tile].scale(step, i / 2) * unscaled[i];
    }
  }
}

// All the loads of several chunks start before any is used. Past the part's end, they repeat its last.
template <class T, class F, Coding C, bool InBytes>
__device__ void add_chunks(const PackedPart& part, int first_tile, const LaneRows& rows,
                           typename F::Sums& sums) {
  constexpr int kAtOnce = C == kAnyBlocks ? 1 : std::max(1, F::kVectorsAtOnce / words_per_eight(C));
  const int last_tile = (part.rows - 1) / kPackedRows;
  for (int first = threadIdx.x / kWarpSize % F::kSplits; first < part.chunks; first += kAtOnce * F::kSplits) {
    PackedChunk<T, C> chunks[kAtOnce][F::kTiles];
#pragma unroll
    for (int i = 0; i < kAtOnce * F::kTiles; ++i) {
      chunks[i / F::kTiles][i % F::kTiles].load(part, min(first_tile + i % F::kTiles, last_tile),
                                                min(first + i / F::kTiles * F::kSplits, part.chunks - 1));
    }
#pragma unroll
    for (int i = 0; i < kAtOnce * kChunkSteps; ++i) {
      const int chunk = first + i / kChunkSteps * F::kSplits, step = i % kChunkSteps;
      const int col = chunk * kPackedCols + step * kStepCols + threadIdx.x % 4 * 8;
      if (chunk >= part.chunks) continue;
      if constexpr (InBytes) {
        add_byte_step<T, F, C>(chunks[i / kChunkSteps], step, col, rows, sums);
      } else {
        add_step<T, F, C>(chunks[i / kChunkSteps], step, col, rows, sums);
      }
    }
  }
}

// It passes over the parts of other codings, which leaves it few enough registers for two blocks a processor.
template <class T, class F, Coding C, bool InBytes>
__global__ void __launch_bounds__(kThreads, 2) multiply_unit(const __grid_constant__ Product product) {
  release_next();
  const PairUnit unit = product.unit();
  if (unit.count == 0) return;
  const PackedPart part = product.part_of(unit);
  const int warp = threadIdx.x / kWarpSize, lane = threadIdx.x % kWarpSize;
  const int block_tile = blockIdx.y * F::kBlockTiles, first_tile = block_tile + warp / F::kSplits * F::kTiles;
  if (block_tile * kPackedRows >= part.rows || part.coding != C) return;

  __shared__ unsigned offsets[F::kRows];
  const bool ordered = part.order != nullptr;
  const LaneRows rows = {reinterpret_cast<const uint4*>(ordered ? product.ordered : product.args.in),
                         offsets + lane / 4, unit.count,
                         ordered ? part.chunks * kPackedCols : product.in_cols};
  if (threadIdx.x < F::kRows) {
    const int row = min(static_cast<int>(threadIdx.x), unit.count - 1);
    offsets[threadIdx.x] = reinterpret_cast<const uint4*>(ordered ? product.ordered_inputs_of(row)
                                                                  : product.inputs_of(unit, row)) -
                           rows.first;
  }
  __syncthreads();
  if (F::kSplits == 1 && first_tile * kPackedRows >= part.rows) return;
  typename F::Sums sums = {};
  add_chunks<T, F, C, InBytes>(part, first_tile, rows, sums);

  constexpr int kSums = F::kTiles * F::kProducts * 4;
  const auto sum_at = [&](int i) { return sums[i / 4 / F::kProducts][i / 4 % F::kProducts][i % 4]; };
  const auto store = [&](int i, float value) {
    const int out = (first_tile + i / 4 / F::kProducts) * kPackedRows + i % 4 / 2 * 8 + lane / 4;
    const int row = i / 4 % F::kProducts * 8 + lane % 4 * 2 + i % 2;
    if (out >= part.rows || row >= unit.count) return;
    const ProductArgs& args = product.args;
    if constexpr (InBytes) value *= args.in_scales[unit.first + row];
    const int64_t index =
        static_cast<int64_t>(product.pair_of(unit, row)) * args.out_stride + part.first_out + out;
    if (args.out_in_float32) {
      static_cast<float*>(args.out)[index] = value;
    } else {
      static_cast<uint16_t*>(args.out)[index] = static_cast<uint16_t>(pack_pair<T>(value, 0));
    }
  };
  if constexpr (F::kSplits == 1) {
#pragma unroll
    for (int i = 0; i < kSums; ++i) store(i, sum_at(i));
  } else {
    constexpr int kAtOnce = std::min(kSums, 16);
    __shared__ float split_sums[kWarps][kAtOnce][kWarpSize];
    const int first_warp = warp - warp % F::kSplits;
#pragma unroll
    for (int first = 0; first < kSums; first += kAtOnce) {
      if (first > 0) __syncthreads();
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) split_sums[warp][i][lane] = sum_at(first + i);
      __syncthreads();
      for (int i = warp % F::kSplits; i < kAtOnce; i += F::kSplits) {
        float total = 0;
#pragma unroll
        for (int split = 0; split < F::kSplits; ++split) total += split_sums[first_warp + split][i][lane];
        store(first + i, total);
      }
    }
  }
}

template <class F>
void launch_units(const Queue& queue, const PackedMatrix& matrix, const Product& product, int units) {
  const int parts = product.args.parts;
  if (matrix.ordered_cols > 0)
    launch(queue, order_inputs, {.blocks = dim3(units, F::kRows, parts), .threads = kThreads}, product);
  const Grid grid = {.blocks = dim3(units, divide_up(matrix.most_rows, F::kBlockTiles * kPackedRows), parts),
                     .threads = kThreads,
                     .carve_out = kLinearCarveOut};
  with_type(queue, [&]<class T>(T) {
    const auto launch_if_used = [&]<Coding C>() {
      if (!matrix.codings.contains(C)) return;
      if constexpr (C == Coding::kFp8 || C == Coding::kInt8) {
        if (product.args.in_scales != nullptr)
          return launch(queue, multiply_unit<T, F, C, true>, grid, product);
      }
      launch(queue, multiply_unit<T, F, C, false>, grid, product);
    };
    using enum Coding;
    [&]<Coding... C>() {
      (launch_if_used.template operator()<C>(), ...);
    }.template operator()<kFloat, kFp8, kFp4, kInt8, kInt4, kAnyBlocks>();
  });
}

}  // namespace

void multiply_packed(const Queue& queue, const PackedMatrix& matrix, const ProductArgs& args,
                     std::span<uint16_t> scratch) {
  const int unit_rows = static_cast<int>(args.unit_rows), units = divide_up(args.rows, unit_rows);
  const size_t unit_inputs = static_cast<size_t>(args.parts) * unit_rows * matrix.ordered_cols;
  const int at_once = unit_inputs == 0 ? units : static_cast<int>(scratch.size() / unit_inputs);
  invariant(at_once > 0, "the scratch space holds a unit's inputs");
  const auto launch_form = args.unit_rows == UnitRows::kFew    ? launch_units<Form<UnitRows::kFew, kWarps>>
                           : args.unit_rows == UnitRows::kSome ? launch_units<Form<UnitRows::kSome, kWarps>>
                           : args.splits_inputs ? launch_units<Form<UnitRows::kMany, kWarps / 2>>
                                                : launch_units<Form<UnitRows::kMany, 1>>;
  for (int first = 0; first < units; first += at_once) {
    launch_form(
        queue, matrix,
        {args, matrix.device_parts.data(), matrix.in_cols, first, scratch.data(), matrix.ordered_cols},
        std::min(at_once, units - first));
  }
}

}  // namespace lorafleet::kernels::cuda
