// A block takes a row, and a thread eight numbers at a time.
#include "kernels/cuda/attention/kv_pages.cuh"
#include "kernels/cuda/linear/epilogue.cuh"
#include "kernels/cuda/training/copies.h"

namespace lorafleet::kernels::cuda {
namespace {

constexpr int kThreads = 128;

template <class Read>
__device__ void fill_row(const Table& to, Read read) {
  for (int col = 8 * threadIdx.x; col < to.cols; col += 8 * kThreads) {
    const Floats values = read(col);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      if (col + i < to.cols) to.row(blockIdx.x)[col + i] = values.at[i];
    }
  }
}

template <class T>
__global__ void __launch_bounds__(kThreads)
    copy_result(const __grid_constant__ LinearResult result, bool in_float32, int y_stride, const Table to) {
  const ResultRow<T> from(result, blockIdx.x);
  fill_row(to, [&](int col) {
    Floats values =
        in_float32 ? load_floats(static_cast<const float*>(result.y) + int64_t{y_stride} * blockIdx.x + col)
                   : unpack<T>(eight_at(static_cast<const uint16_t*>(result.y), blockIdx.x, y_stride, col));
    return values += from.additions(col);
  });
}

template <class T>
__global__ void __launch_bounds__(kThreads)
    copy_pair(const ExpertChoice* choices, const uint16_t* y, const float* bias, const Table to) {
  fill_row(to, [&](int col) {
    Floats values = unpack<T>(eight_at(y, blockIdx.x, to.cols, col));
    if (bias != nullptr) values += load_floats(bias + int64_t{to.cols} * choices[blockIdx.x].expert + col);
    return values;
  });
}

template <class T>
__global__ void __launch_bounds__(kThreads) copy_position(const KvView kv, const int* pages, const Table to) {
  const int page = pages[blockIdx.x >> kv.page_shift];
  fill_row(to, [&](int col) {
    const int64_t index = kv_index(kv, page, col / kv.head_dim, blockIdx.x) + col % kv.head_dim;
    return unpack<T>(
        kv.in_fp8
            ? widen_fp8<T>(*reinterpret_cast<const uint2*>(static_cast<const uint8_t*>(kv.layer) + index))
            : *reinterpret_cast<const uint4*>(static_cast<const uint16_t*>(kv.layer) + index));
  });
}

Grid grid_for(const Table& to) { return {.blocks = dim3(to.rows), .threads = kThreads}; }

}  // namespace

void keep_result(const Queue& queue, const LinearResult& result, bool in_float32, int y_stride,
                 const Table& to) {
  with_type(queue, [&]<class T>(T) {
    launch(queue, copy_result<T>, grid_for(to), result, in_float32, y_stride, to);
  });
}

void keep_pairs(const Queue& queue, const ExpertChoice* choices, const uint16_t* y, const float* bias,
                const Table& to) {
  with_type(queue, [&]<class T>(T) { launch(queue, copy_pair<T>, grid_for(to), choices, y, bias, to); });
}

void keep_kv(const Queue& queue, const KvView& kv, const int* pages, const Table& to) {
  with_type(queue, [&]<class T>(T) { launch(queue, copy_position<T>, grid_for(to), kv, pages, to); });
}

}  // namespace lorafleet::kernels::cuda
