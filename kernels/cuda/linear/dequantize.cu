// Turns packed weights back into a plain matrix, for cuBLASLt, or into the rows of an embedding.
#include <algorithm>

#include "kernels/cuda/linear/block_chunk.cuh"
#include "kernels/cuda/linear/product.h"

namespace lorafleet::kernels::cuda {
namespace {

constexpr int kWarps = 8;

// Rows [begin, end) of a part go to `to`.
struct Stretch {
  int begin;
  int end;
  int in_cols;
  uint16_t* to;
};

template <class T>
__device__ void store_eight(const PackedPart& part, const Stretch& stretch, int row, int col,
                            const Floats& values) {
  if (part.order == nullptr) {
    if (col < stretch.in_cols)
      eight_at(stretch.to, row - stretch.begin, stretch.in_cols, col) = pack<T>(values);
    return;
  }
  uint16_t* to = stretch.to + static_cast<int64_t>(row - stretch.begin) * stretch.in_cols;
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const int input = part.order[col + i];
    if (input >= 0) to[input] = static_cast<uint16_t>(pack_pair<T>(values.at[i], 0));
  }
}

// A warp takes one chunk of a tile. The grid is (chunks, tiles).
template <class T>
__global__ void __launch_bounds__(kWarps* kWarpSize)
    dequantize_chunk(const PackedPart part, const Stretch stretch) {
  const int chunk = blockIdx.x * kWarps + threadIdx.x / kWarpSize, lane = threadIdx.x % kWarpSize;
  const int tile = stretch.begin / kPackedRows + blockIdx.y;
  if (chunk >= part.chunks) return;
  with_any_coding(part.coding, [&](auto coding) {
    PackedChunk<T, decltype(coding)::value> codes;
    codes.load(part, tile, chunk);
#pragma unroll
    for (int i = 0; i < 2 * kChunkSteps; ++i) {
      const int step = i / 2, half = i % 2, row = tile * kPackedRows + 8 * half + lane / 4;
      if (row < stretch.begin || row >= stretch.end) continue;
      Floats values = unpack<T>(codes.values(step, half));
#pragma unroll
      for (float& value : values.at) value *= codes.scale(step, half);
      store_eight<T>(part, stretch, row, chunk * kPackedCols + step * kStepCols + lane % 4 * 8, values);
    }
  });
}

// A block takes a row of the step. A token that the part lacks reads its row 0.
template <class T>
__global__ void __launch_bounds__(kWarps* kWarpSize)
    dequantize_token(const SlotsView slots, const PackedPart part, int first_token, int cols, uint16_t* to) {
  const RowPlace place = slots.rows[blockIdx.x];
  if (place.slot < 0) return;
  const int id =
      slots.tokens[static_cast<int64_t>(place.slot) * slots.max_tokens + place.position] - first_token;
  const int row = id >= 0 && id < part.rows ? id : 0;
  for (int col = 8 * threadIdx.x; col < cols; col += 8 * blockDim.x) {
    with_any_coding(part.coding, [&](auto coding) {
      PackedChunk<T, decltype(coding)::value> codes;
      codes.load(part, row / kPackedRows, col / kPackedCols, row % 8 * 4 + col / 8 % 4);
#pragma unroll
      for (int i = 0; i < 2 * kChunkSteps; ++i) {
        if (i != col / kStepCols % kChunkSteps * 2 + row / 8 % 2) continue;
        Floats values = unpack<T>(codes.values(i / 2, i % 2));
#pragma unroll
        for (float& value : values.at) value *= codes.scale(i / 2, i % 2);
        eight_at(to, blockIdx.x, cols, col) = pack<T>(values);
      }
    });
  }
}

}  // namespace

void dequantize_tokens(const Queue& queue, const SlotsView& slots, int rows, const PackedMatrix& table,
                       int first_token, uint16_t* to) {
  const Grid grid = {.blocks = dim3(rows), .threads = kWarps * kWarpSize};
  with_type(queue, [&]<class T>(T) {
    launch(queue.in_order(), dequantize_token<T>, grid, slots, table.parts.front(), first_token,
           table.in_cols, to);
  });
}

void dequantize_part(const Queue& queue, const PackedPart& part, int begin, int end, int in_cols,
                     uint16_t* to) {
  const Stretch stretch = {begin, end, in_cols, to};
  const Grid grid = {
      .blocks = dim3(divide_up(part.chunks, kWarps), divide_up(end, kPackedRows) - begin / kPackedRows),
      .threads = kWarps * kWarpSize};
  with_type(queue, [&]<class T>(T) { launch(queue, dequantize_chunk<T>, grid, part, stretch); });
}

void dequantize(const Queue& queue, const PackedMatrix& matrix, int first_out, int outs, uint16_t* to) {
  for (const PackedPart& part : matrix.parts) {
    const int begin = std::max(0, first_out - part.first_out);
    const int end = std::min(part.rows, first_out + outs - part.first_out);
    if (begin >= end) continue;
    dequantize_part(queue, part, begin, end, matrix.in_cols,
                    to + static_cast<int64_t>(part.first_out + begin - first_out) * matrix.in_cols);
  }
}

}  // namespace lorafleet::kernels::cuda
