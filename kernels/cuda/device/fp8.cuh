// Conversions between eight numbers and their E4M3 codes.
#pragma once

#include <cuda_fp8.h>

#include "kernels/cuda/device/numbers.cuh"

namespace lorafleet::kernels::cuda {

// A finite number past 448 becomes 448. An infinite one becomes NaN, so that an overflow reaches the logits.
__device__ inline uint2 pack_fp8(const Floats& f) {
  const auto pair = [&](int i) -> unsigned {
    return __nv_cvt_float2_to_fp8x2({fmaf(f.at[i], 0, f.at[i]), fmaf(f.at[i + 1], 0, f.at[i + 1])},
                                    __NV_SATFINITE, __NV_E4M3);
  };
  return {pair(0) | pair(2) << 16, pair(4) | pair(6) << 16};
}

// Exact in either type.
template <class T>
__device__ inline uint4 widen_fp8(const uint2& codes) {
  const auto pair = [](unsigned two_codes) {
    const __half2_raw halves =
        __nv_cvt_fp8x2_to_halfraw2(static_cast<__nv_fp8x2_storage_t>(two_codes), __NV_E4M3);
    const unsigned word = halves.x | static_cast<unsigned>(halves.y) << 16;
    if constexpr (kIsBfloat16<T>) {
      const float2 values = unpack_pair<__half>(word);
      return pack_pair<T>(values.x, values.y);
    } else {
      return word;
    }
  };
  return {pair(codes.x), pair(codes.x >> 16), pair(codes.y), pair(codes.y >> 16)};
}

}  // namespace lorafleet::kernels::cuda
