// Reads a packed part that is in a block format. Its weights are made whole, and rounded to the model's type.
#pragma once

#include "kernels/cuda/linear/block_terms.h"
#include "kernels/cuda/linear/matrix_pack.cuh"

namespace lorafleet::kernels::cuda {

template <class T>
class PackedChunk<T, kAnyBlocks> {
 public:
  __device__ void load(const PackedPart& part, int tile, int chunk, int lane = threadIdx.x % kWarpSize) {
    const BlockLayout& layout = *reinterpret_cast<const BlockLayout*>(part.scales);
    const int64_t place = (static_cast<int64_t>(tile) * part.chunks + chunk) * kWarpSize + lane;
    const uint4 nibbles = load_once(reinterpret_cast<const uint4*>(part.codes) + place);
    const unsigned low[4] = {nibbles.x, nibbles.y, nibbles.z, nibbles.w};
#pragma unroll
    for (int eight = 0; eight < 4; ++eight) {
      const int row = eight % 2 * 8 + lane / 4,
                col = chunk * kPackedCols + eight / 2 * kStepCols + lane % 4 * 8;
      const float scale = term(layout, layout.scales, layout.scale_units, tile, row, col);
      const float offset =
          layout.offsets != 0 ? term(layout, layout.offsets, layout.offset_units, tile, row, col) : 0;
      const unsigned high = layout.high_bits == 0   ? 0
                            : layout.high_bits == 1 ? at<uint8_t>(layout, layout.high, 4 * place + eight)
                                                    : at<uint16_t>(layout, layout.high, 4 * place + eight);
      Floats weights;
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const int nibble = low[eight] >> (i / 2 * 4 + i % 2 * 16) & 15;
        const int above = high >> i * layout.high_bits & ((1 << layout.high_bits) - 1);
        const float value = layout.high_bits == 0 ? __ldg(&layout.nibble_values[nibble])
                                                  : static_cast<float>(16 * above + nibble - layout.zero);
        weights.at[i] = scale * value - offset;
      }
      values_[eight] = pack<T>(weights);
    }
  }

  __device__ float scale(int /*step*/, int /*half*/) const { return 1; }
  __device__ uint4 values(int step, int half) const { return values_[2 * step + half]; }

 private:
  template <class Item>
  static __device__ Item at(const BlockLayout& layout, int64_t array, int64_t index) {
    return reinterpret_cast<const Item*>(reinterpret_cast<const char*>(&layout) + array)[index];
  }

  static __device__ float term(const BlockLayout& layout, int64_t terms, int64_t units, int64_t tile, int row,
                               int col) {
    const int64_t index = (tile * layout.groups + (col >> layout.group_shift)) * kPackedRows + row;
    if (layout.type == BlockScales::kFloat32) return at<float>(layout, terms, index);
    if (layout.type == BlockScales::kFloat16)
      return unpack_pair<__half>(at<uint16_t>(layout, terms, index)).x;
    if (layout.type == BlockScales::kBfloat16)
      return unpack_pair<__nv_bfloat16>(at<uint16_t>(layout, terms, index)).x;
    return at<int8_t>(layout, terms, index) *
           at<float>(layout, units, (tile * layout.units + (col >> layout.unit_shift)) * kPackedRows + row);
  }

  uint4 values_[4];
};

// As with_coding, for a part of any kind.
template <class Body>
__device__ inline void with_any_coding(Coding coding, Body body) {
  coding == kAnyBlocks ? body(std::integral_constant<Coding, kAnyBlocks>{}) : with_coding(coding, body);
}

}  // namespace lorafleet::kernels::cuda
