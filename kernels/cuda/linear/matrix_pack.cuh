// Reads a packed part. Codes less their zero point are exact in either number type, so only the float32 scale
// rounds anything.
#pragma once

#include "kernels/cuda/device/instructions.cuh"
#include "kernels/cuda/device/launch.cuh"
#include "kernels/cuda/linear/matrix_pack.h"

namespace lorafleet::kernels::cuda {

template <class T>
using Pair = std::conditional_t<kIsBfloat16<T>, __nv_bfloat162, __half2>;

template <class T>
__device__ inline unsigned subtract_pairs(unsigned a, unsigned b) {
  const Pair<T> result = __hsub2(reinterpret_cast<const Pair<T>&>(a), reinterpret_cast<const Pair<T>&>(b));
  return reinterpret_cast<const unsigned&>(result);
}

template <class T>
__device__ inline unsigned multiply_pairs(unsigned a, unsigned b) {
  const Pair<T> result = __hmul2(reinterpret_cast<const Pair<T>&>(a), reinterpret_cast<const Pair<T>&>(b));
  return reinterpret_cast<const unsigned&>(result);
}

__device__ constexpr unsigned twice(unsigned half) { return half * 0x10001; }

// The two codes at the low ends of a word's halves.
template <class T, Coding C>
__device__ inline unsigned decode_pair(unsigned word, unsigned zero) {
  // 128 or 1,024: the number whose last place is 1.
  constexpr unsigned kUnits = twice(kIsBfloat16<T> ? 0x4300 : 0x6400);
  if constexpr (C == Coding::kFp8) {
    // Moved into place, its exponent lacks the difference of the two biases: 120 or 8.
    const unsigned moved = (word << 8 & twice(0x8000)) | (word & twice(0x7f)) << (kIsBfloat16<T> ? 4 : 7);
    return multiply_pairs<T>(moved, twice(kIsBfloat16<T> ? 0x7b80 : 0x5c00));
  } else if constexpr (C == Coding::kFp4) {
    // Likewise: 126 or 14.
    const unsigned moved = (word << 12 & twice(0x8000)) | (word & twice(7)) << (kIsBfloat16<T> ? 6 : 9);
    return multiply_pairs<T>(moved, twice(kIsBfloat16<T> ? 0x7e80 : 0x7400));
  } else if constexpr (C == Coding::kInt8 && kIsBfloat16<T>) {
    // The mantissa has seven bits. The eighth chooses between 128 and 256, which leaves code - 128.
    const unsigned centred = subtract_pairs<T>((word & twice(0x7f)) | kUnits, (~word & twice(0x80)) | kUnits);
    return subtract_pairs<T>(centred, twice(__float_as_int(static_cast<float>(zero) - 128) >> 16 & 0xffff));
  } else {
    return subtract_pairs<T>((word & twice(C == Coding::kInt4 ? 0xf : 0xff)) | kUnits, kUnits + twice(zero));
  }
}

// A lane's share of one chunk of a tile. Half 0 is its row g, and half 1 its row g + 8.
template <class T, Coding C>
class PackedChunk {
 public:
  __device__ void load(const PackedPart& part, int tile, int chunk, int lane = threadIdx.x % kWarpSize) {
    const uint4* from = reinterpret_cast<const uint4*>(part.codes) +
                        (static_cast<int64_t>(tile) * part.chunks + chunk) * kWords * kWarpSize + lane;
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      const uint4 vector = load_once(from + i * kWarpSize);
      words_[4 * i] = vector.x, words_[4 * i + 1] = vector.y;
      words_[4 * i + 2] = vector.z, words_[4 * i + 3] = vector.w;
    }
    if constexpr (C != Coding::kFloat) {
#pragma unroll
      for (int step = 0; step < kChunkSteps; ++step) {
        const int span = tile * part.spans + ((chunk * kChunkSteps + step) >> part.span_shift);
        const uint2 both = __ldg(reinterpret_cast<const uint2*>(part.scales) + span * 8 + lane / 4);
        scales_[step][0] = both.x, scales_[step][1] = both.y;
      }
    }
  }

  __device__ float scale(int step, int half) const {
    if constexpr (C == Coding::kFloat) {
      return 1;
    } else {
      return __uint_as_float(scales_[step][half] & (C == Coding::kFp8 ? ~0U : ~kZeroBits));
    }
  }

  // Eight codes of 8 bits as they lie, and their zero point.
  __device__ uint2 bytes(int step, int half) const {
    return {words_[(2 * step + half) * kWords], words_[(2 * step + half) * kWords + 1]};
  }
  __device__ unsigned zero(int step, int half) const { return scales_[step][half] & kZeroBits; }

  // Eight weights, but for their scale.
  __device__ uint4 values(int step, int half) const {
    const int first = (2 * step + half) * kWords;
    if constexpr (C == Coding::kFloat) {
      return {words_[first], words_[first + 1], words_[first + 2], words_[first + 3]};
    } else {
      constexpr int kPairs = 4 / kWords;  // Of a word.
      const auto pair = [&](int i) {
        return decode_pair<T, C>(words_[first + i / kPairs] >> i % kPairs * (16 / kPairs),
                                 scales_[step][half] & kZeroBits);
      };
      return {pair(0), pair(1), pair(2), pair(3)};
    }
  }

 private:
  static constexpr int kWords = words_per_eight(C);

  unsigned words_[4 * kWords];
  unsigned scales_[kChunkSteps][2];
};

// Calls `body` with the coding as a constant, unless it is kAnyBlocks.
template <class Body>
__device__ inline void with_coding(Coding coding, Body body) {
  switch (coding) {
    case Coding::kFloat:
      return body(std::integral_constant<Coding, Coding::kFloat>{});
    case Coding::kFp8:
      return body(std::integral_constant<Coding, Coding::kFp8>{});
    case Coding::kFp4:
      return body(std::integral_constant<Coding, Coding::kFp4>{});
    case Coding::kInt8:
      return body(std::integral_constant<Coding, Coding::kInt8>{});
    case Coding::kInt4:
      return body(std::integral_constant<Coding, Coding::kInt4>{});
    default:
      return;
  }
}

}  // namespace lorafleet::kernels::cuda
