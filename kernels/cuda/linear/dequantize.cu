// Turns packed weights back into a plain matrix, for cuBLASLt.
#include <algorithm>

#include "kernels/cuda/linear/matrix_pack.cuh"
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
  with_coding(part.coding, [&](auto coding) {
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

}  // namespace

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
