// Eight 16-bit numbers, the unit of every load and store, and their conversion to and from float32.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

namespace lorafleet::kernels::cuda {

template <class T>
inline constexpr bool kIsBfloat16 = std::is_same_v<T, __nv_bfloat16>;

struct Floats {
  float at[8];
};

template <class T>
__device__ inline unsigned pack_pair(float low, float high) {
  if constexpr (kIsBfloat16<T>) {
    const __nv_bfloat162 pair = __floats2bfloat162_rn(low, high);
    return reinterpret_cast<const unsigned&>(pair);
  } else {
    const __half2 pair = __floats2half2_rn(low, high);
    return reinterpret_cast<const unsigned&>(pair);
  }
}

template <class T>
__device__ inline float2 unpack_pair(unsigned word) {
  if constexpr (kIsBfloat16<T>) {
    return {__uint_as_float(word << 16), __uint_as_float(word & 0xffff0000U)};
  } else {
    return __half22float2(reinterpret_cast<const __half2&>(word));
  }
}

template <class T>
__device__ inline uint4 pack(const Floats& f) {
  return {pack_pair<T>(f.at[0], f.at[1]), pack_pair<T>(f.at[2], f.at[3]), pack_pair<T>(f.at[4], f.at[5]),
          pack_pair<T>(f.at[6], f.at[7])};
}

template <class T>
__device__ inline Floats unpack(const uint4& words) {
  const float2 a = unpack_pair<T>(words.x), b = unpack_pair<T>(words.y);
  const float2 c = unpack_pair<T>(words.z), d = unpack_pair<T>(words.w);
  return {{a.x, a.y, b.x, b.y, c.x, c.y, d.x, d.y}};
}

__device__ inline Floats& operator+=(Floats& sum, const Floats& other) {
#pragma unroll
  for (int i = 0; i < 8; ++i) sum.at[i] += other.at[i];
  return sum;
}

__device__ inline Floats load_floats(const float* from) {
  const float4 a = reinterpret_cast<const float4*>(from)[0], b = reinterpret_cast<const float4*>(from)[1];
  return {{a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w}};
}

__device__ inline void store_floats(float* to, const Floats& f) {
  reinterpret_cast<float4*>(to)[0] = {f.at[0], f.at[1], f.at[2], f.at[3]};
  reinterpret_cast<float4*>(to)[1] = {f.at[4], f.at[5], f.at[6], f.at[7]};
}

// The eight numbers at (row, col) of a matrix with `cols` columns. Both col and cols are multiples of 8.
__device__ inline uint4& eight_at(uint16_t* matrix, int row, int cols, int col) {
  return *reinterpret_cast<uint4*>(matrix + static_cast<int64_t>(row) * cols + col);
}

__device__ inline const uint4& eight_at(const uint16_t* matrix, int row, int cols, int col) {
  return *reinterpret_cast<const uint4*>(matrix + static_cast<int64_t>(row) * cols + col);
}

__device__ inline float sigmoid(float x) { return __fdividef(1, 1 + __expf(-x)); }
// cap × tanh(x / cap)
__device__ inline float capped(float x, float cap) { return 2 * cap * sigmoid(x * (2 / cap)) - cap; }
__device__ inline float silu(float x) { return __fdividef(x, 1 + __expf(-x)); }

}  // namespace lorafleet::kernels::cuda
