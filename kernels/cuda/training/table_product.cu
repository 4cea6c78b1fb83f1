// A product in float32, without the tensor cores. A block takes a square of outputs, and a thread 4 × 4 of
// them.
#include "kernels/cuda/device/launch.cuh"
#include "kernels/cuda/device/numbers.cuh"
#include "kernels/cuda/training/backward.h"

namespace lorafleet::kernels::cuda {
namespace {

constexpr int kOwn = 4;
constexpr int kThreadsAcross = 16;
constexpr int kSide = kOwn * kThreadsAcross;
constexpr int kThreads = kThreadsAcross * kThreadsAcross;
constexpr int kTerms = 32;

using Tile = float[kTerms][kSide + 1];

// Neighbouring threads read neighbouring numbers, whichever way the operand lies.
template <class Read>
__device__ void load_tile(Tile& tile, int64_t term_stride, int64_t side_stride, int terms, int side,
                          Read read) {
  for (int index = threadIdx.x; index < kTerms * kSide; index += kThreads) {
    const int term = side_stride == 1 ? index / kSide : index % kTerms;
    const int place = side_stride == 1 ? index % kSide : index / kTerms;
    tile[term][place] = term < terms && place < side ? read(term * term_stride + place * side_stride) : 0;
  }
}

// The grid is (columns, rows, batches).
template <class T>
__global__ void __launch_bounds__(kThreads)
    multiply_square(const __grid_constant__ TableProduct product, const uint16_t* weights) {
  __shared__ Tile left, right;
  const Operand &a = product.a, &b = product.b;
  const int first_row = blockIdx.y * kSide, first_col = blockIdx.x * kSide;
  const int rows = product.out.rows - first_row, cols = product.out.cols - first_col;
  const int row = threadIdx.x / kThreadsAcross, col = threadIdx.x % kThreadsAcross;
  const auto for_own = [&](auto body) {
#pragma unroll
    for (int i = 0; i < kOwn * kOwn; ++i) {
      const int own_row = row + i / kOwn * kThreadsAcross, own_col = col + i % kOwn * kThreadsAcross;
      if (own_row < rows && own_col < cols)
        body(i, product.out.row(first_row +
                                own_row)[blockIdx.z * product.out_batch_stride + first_col + own_col]);
    }
  };
  float sums[kOwn * kOwn] = {};
  if (product.adds) for_own([&](int i, float& out) { sums[i] = out; });
  for (int first = 0; first < product.depth; first += kTerms) {
    const int terms = min(kTerms, product.depth - first);
    const float* from_a =
        a.data + blockIdx.z * a.batch_stride + first_row * a.row_stride + first * a.col_stride;
    const int64_t in_b = blockIdx.z * b.batch_stride + first * b.row_stride + first_col * b.col_stride;
    load_tile(left, a.col_stride, a.row_stride, terms, rows, [&](int64_t at) { return from_a[at]; });
    load_tile(right, b.row_stride, b.col_stride, terms, cols, [&](int64_t at) {
      return weights != nullptr ? unpack_pair<T>(weights[in_b + at]).x : b.data[in_b + at];
    });
    __syncthreads();
    for (int term = 0; term < terms && row < rows; ++term) {
#pragma unroll
      for (int i = 0; i < kOwn * kOwn; ++i)
        sums[i] += left[term][row + i / kOwn * kThreadsAcross] * right[term][col + i % kOwn * kThreadsAcross];
    }
    __syncthreads();
  }
  for_own([&](int i, float& out) { out = product.factor * sums[i]; });
}

}  // namespace

void launch_product(const Queue& queue, const TableProduct& product, const uint16_t* weights) {
  if (product.out.rows == 0 || product.out.cols == 0) return;
  const Grid grid = {
      .blocks = dim3(divide_up(product.out.cols, kSide), divide_up(product.out.rows, kSide), product.batches),
      .threads = kThreads};
  with_type(queue, [&]<class T>(T) { launch(queue, multiply_square<T>, grid, product, weights); });
}

}  // namespace lorafleet::kernels::cuda
