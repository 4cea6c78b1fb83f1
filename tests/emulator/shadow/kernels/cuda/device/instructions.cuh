// Found before kernels/cuda/device/instructions.cuh: the same functions, with C++ for their PTX.
#pragma once

#include "base/error.h"
#include "base/quantized.h"
#include "kernels/cuda/device/numbers.cuh"

namespace lorafleet::emulator {

template <class Operands>
Operands& operands_of(const Lanes& lanes, int lane) {
  invariant(lanes[lane] != nullptr, "all of a warp's lanes take part in a matrix instruction");
  return *static_cast<Operands*>(lanes[lane]);
}

// mma.m16n8k16, or with Halves = 1 mma.m16n8k8.
template <class T, int Halves>
struct Multiply {
  float* c;
  unsigned a[2 * Halves];
  unsigned b[Halves];

  static void run(const Lanes& lanes) {
    float left[16][8 * Halves], right[8 * Halves][8];
    for (int lane = 0; lane < kLanes; ++lane) {
      const Multiply& own = operands_of<Multiply>(lanes, lane);
      const int g = lane / 4, t = lane % 4;
      for (int i = 0; i < 2 * Halves; ++i) {
        const float2 pair = kernels::cuda::unpack_pair<T>(own.a[i]);
        float* to = &left[g + i % 2 * 8][i / 2 * 8 + 2 * t];
        to[0] = pair.x, to[1] = pair.y;
      }
      for (int i = 0; i < Halves; ++i) {
        const float2 pair = kernels::cuda::unpack_pair<T>(own.b[i]);
        right[8 * i + 2 * t][g] = pair.x, right[8 * i + 2 * t + 1][g] = pair.y;
      }
    }
    for (int row = 0; row < 16; ++row) {
      float sums[8] = {};
      for (int k = 0; k < 8 * Halves; ++k) {
        for (int col = 0; col < 8; ++col) sums[col] += left[row][k] * right[k][col];
      }
      for (int col = 0; col < 8; ++col)
        static_cast<Multiply*>(lanes[row % 8 * 4 + col / 2])->c[row / 8 * 2 + col % 2] += sums[col];
    }
  }
};

// mma.m16n8k32. Whole sums are of unsigned and signed bytes, and others of E4M3 numbers.
template <class Sum>
struct MultiplyBytes {
  Sum* c;
  uint4 a;
  uint2 b;

  static void run(const Lanes& lanes) {
    Sum left[16][32], right[32][8];
    for (int lane = 0; lane < kLanes; ++lane) {
      const MultiplyBytes& own = operands_of<MultiplyBytes>(lanes, lane);
      const auto a = std::bit_cast<std::array<uint8_t, 16>>(own.a);
      const auto b = std::bit_cast<std::array<int8_t, 8>>(own.b);
      const int g = lane / 4, t = lane % 4;
      for (int i = 0; i < 16; ++i)
        left[g + i / 4 % 2 * 8][i / 8 * 16 + 4 * t + i % 4] =
            std::is_integral_v<Sum> ? a[i] : fp8_value(a[i]);
      for (int i = 0; i < 8; ++i)
        right[i / 4 * 16 + 4 * t + i % 4][g] = std::is_integral_v<Sum> ? b[i] : fp8_value(b[i]);
    }
    for (int row = 0; row < 16; ++row) {
      for (int col = 0; col < 8; ++col) {
        Sum& sum = static_cast<MultiplyBytes*>(lanes[row % 8 * 4 + col / 2])->c[row / 8 * 2 + col % 2];
        for (int k = 0; k < 32; ++k) sum += left[row][k] * right[k][col];
      }
    }
  }
};

// ldmatrix.x4
template <bool Transposed>
struct LoadMatrices {
  const uint4* row;
  uint16_t result[4][2];

  static void run(const Lanes& lanes) {
    for (int from = 0; from < kLanes; ++from) {
      uint16_t values[8];
      const uint4 words = *operands_of<LoadMatrices>(lanes, from).row;
      std::memcpy(values, &words, sizeof(values));
      for (int i = 0; i < 8; ++i) {
        const int g = Transposed ? i : from % 8, element = Transposed ? from % 8 : i;
        operands_of<LoadMatrices>(lanes, 4 * g + element / 2).result[from / 8][element % 2] = values[i];
      }
    }
  }

  static uint4 from(const uint4* row) {
    LoadMatrices load = {row};
    meet_warp(run, &load);
    return std::bit_cast<uint4>(load.result);
  }
};

}  // namespace lorafleet::emulator

namespace lorafleet::kernels::cuda {

template <class T>
void multiply_16(float (&c)[4], const uint4& a, unsigned b0, unsigned b1) {
  emulator::Multiply<T, 2> operands = {c, {a.x, a.y, a.z, a.w}, {b0, b1}};
  emulator::meet_warp(operands.run, &operands);
}

inline void multiply_int8(int (&c)[4], const uint4& a, unsigned b0, unsigned b1) {
  emulator::MultiplyBytes<int> operands = {c, a, {b0, b1}};
  emulator::meet_warp(operands.run, &operands);
}

inline void multiply_fp8(float (&c)[4], const uint4& a, unsigned b0, unsigned b1) {
  emulator::MultiplyBytes<float> operands = {c, a, {b0, b1}};
  emulator::meet_warp(operands.run, &operands);
}

template <class T>
void multiply_8(float (&c)[4], unsigned a0, unsigned a1, unsigned b) {
  emulator::Multiply<T, 1> operands = {c, {a0, a1}, {b}};
  emulator::meet_warp(operands.run, &operands);
}

inline uint4* dynamic_shared() { return static_cast<uint4*>(emulator::dynamic_shared_memory()); }

inline uint4 load_fragments(const uint4* row) { return emulator::LoadMatrices<false>::from(row); }
inline uint4 load_fragments_transposed(const uint4* row) { return emulator::LoadMatrices<true>::from(row); }

template <class Vector>
void copy_async(Vector* to, const Vector* from, bool live = true) {
  if (live && reinterpret_cast<uintptr_t>(from) % sizeof(Vector) != 0) __builtin_trap();
  emulator::start_copy(to, live ? from : nullptr, sizeof(Vector));
}

using emulator::end_copy_group;

template <int Pending>
void await_copies() {
  emulator::await_copies(Pending);
}

inline uint4 load_once(const uint4* from) { return *from; }

inline float power_of_two(float x) { return exp2f(x); }

}  // namespace lorafleet::kernels::cuda
