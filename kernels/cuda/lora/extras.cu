// Changes a GEMM's result in place, on the rows whose adapters have extras.
#include <algorithm>

#include "kernels/cuda/device/instructions.cuh"
#include "kernels/cuda/device/launch.cuh"
#include "kernels/cuda/lora/extras.h"

namespace lorafleet::kernels::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kWarpOutputs = 16;
constexpr int kBlockOutputs = kThreads / kWarpSize * kWarpOutputs;
constexpr int kUnitProducts = kExtrasUnitRows / 8;
constexpr int kUnitsAtOnce = 4;

template <class T>
__device__ void store_output(const BaseProduct& product, int row, int col, float value) {
  const int64_t index = static_cast<int64_t>(row) * product.stride + col;
  if (product.in_float32) {
    static_cast<float*>(product.y)[index] = value;
  } else {
    static_cast<uint16_t*>(product.y)[index] = static_cast<uint16_t>(pack_pair<T>(value, 0));
  }
}

// A warp multiplies 16 of the entry's rows, from `first`, by the unit's rows. Lane 4g + t holds inputs [8t,
// 8t + 8) of every 32, for both operands, which only reorders the sum. Rows past the last repeat the last.
template <class T>
__device__ void multiply_rows(const BaseProduct& product, const ExtrasUnit& unit, const ExtrasReader& own,
                              const model::SiteEntry& entry, int first, int part_start) {
  const int g = threadIdx.x % kWarpSize / 4, t = threadIdx.x % 4;
  const int low_row = min(first + g, entry.row_count - 1), high_row = min(first + g + 8, entry.row_count - 1);
  float sums[kUnitProducts][4] = {};
#pragma unroll 4
  for (int step = 0; step < product.in_cols; step += 32) {
    const int col = step + 8 * t;
    const bool live = col < product.in_cols;
    const auto weights_of = [&](int row) {
      if (!live) return uint4{};
      return *reinterpret_cast<const uint4*>(own.cell<uint16_t>(entry.rows, product.in_cols, row, col));
    };
    const uint4 low = weights_of(low_row), high = weights_of(high_row);
#pragma unroll
    for (int n = 0; n < kUnitProducts; ++n) {
      if (8 * n >= unit.rows) continue;
      const int row = unit.first_row + min(8 * n + g, unit.rows - 1);
      const uint4 in = live ? eight_at(product.in, row, product.in_cols, col) : uint4{};
      multiply_16<T>(sums[n], {low.x, high.x, low.y, high.y}, in.x, in.y);
      multiply_16<T>(sums[n], {low.z, high.z, low.w, high.w}, in.z, in.w);
    }
  }
#pragma unroll
  for (int i = 0; i < 4 * kUnitProducts; ++i) {
    const int own_row = first + g + i % 4 / 2 * 8, row = i / 4 * 8 + 2 * t + i % 2;
    if (own_row >= entry.row_count || row >= unit.rows) continue;
    store_output<T>(product, unit.first_row + row, part_start + own.id_of(entry, own_row),
                    sums[i / 4][i % 4]);
  }
}

// The grid is (an entry's rows, units, parts).
template <class T>
__global__ void __launch_bounds__(kThreads)
    replace_unit_outputs(const StepExtras extras, const __grid_constant__ BaseProduct product) {
  const int first = blockIdx.x * kBlockOutputs + threadIdx.x / kWarpSize * kWarpOutputs;
  const int units = *extras.unit_count;
  for (int index = blockIdx.y; index < units; index += gridDim.y) {
    const ExtrasUnit unit = extras.units[index];
    const ExtrasReader own = extras.view.of(unit.first_row).extras(0);
    const model::SiteEntry entry = own.entry(product.first_site + blockIdx.z);
    if (first < entry.row_count)
      multiply_rows<T>(product, unit, own, entry, first, product.part_starts[blockIdx.z]);
    __syncwarp();
  }
}

// The grid is (rows, a part's columns, parts).
template <class T>
__global__ void __launch_bounds__(kThreads)
    scale_and_shift_row(const ExtrasView extras, const __grid_constant__ BaseProduct product) {
  const int row = blockIdx.x, part_col = 8 * (blockIdx.y * kThreads + threadIdx.x);
  Chunk gain, shift;
  if (!extras.of(row).gain_and_shift(product.first_site + blockIdx.z, part_col, gain, shift)) return;
  const int col = product.part_starts[blockIdx.z] + part_col;
  const auto changed = [&](Floats values) {
#pragma unroll
    for (int i = 0; i < 8; ++i) values.at[i] = gain[i] * values.at[i] + shift[i];
    return values;
  };
  if (product.in_float32) {
    float* y = static_cast<float*>(product.y) + static_cast<int64_t>(row) * product.stride + col;
    store_floats(y, changed(load_floats(y)));
  } else {
    uint4& y = eight_at(static_cast<uint16_t*>(product.y), row, product.stride, col);
    y = pack<T>(changed(unpack<T>(y)));
  }
}

}  // namespace

void replace_outputs(const Queue& queue, const StepExtras& extras, const BaseProduct& product) {
  const dim3 blocks(divide_up(product.widest_part, kBlockOutputs), std::min(product.rows, kUnitsAtOnce),
                    product.parts);
  with_type(queue, [&]<class T>(T) {
    launch(queue, replace_unit_outputs<T>, {.blocks = blocks, .threads = kThreads}, extras, product);
  });
}

void scale_and_shift(const Queue& queue, const StepExtras& extras, const BaseProduct& product) {
  const dim3 blocks(product.rows, divide_up(product.widest_part, 8 * kThreads), product.parts);
  with_type(queue, [&]<class T>(T) {
    launch(queue, scale_and_shift_row<T>, {.blocks = blocks, .threads = kThreads}, extras.view, product);
  });
}

}  // namespace lorafleet::kernels::cuda
