// What nvcc adds to C++. Every .cu file is compiled with this in front.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <math.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#include "tests/emulator/launches.h"
#include "tests/emulator/threads.h"

// A host thread runs one block at a time.
#undef __shared__
#define __shared__ thread_local
#undef __grid_constant__
#define __grid_constant__
#undef __launch_bounds__
#define __launch_bounds__(...)
#define __noinline__

// ---- Launches

template <class... Args>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Args...),
                               std::type_identity_t<Args>... args) {
  return lorafleet::emulator::submit_grid(*config, reinterpret_cast<const void*>(kernel),
                                          [=] { kernel(args...); });
}

template <class... Args>
cudaError_t cudaFuncSetAttribute(void (*kernel)(Args...), cudaFuncAttribute /*shared memory*/, int bytes) {
  return lorafleet::emulator::allow_shared_bytes(reinterpret_cast<const void*>(kernel), bytes);
}

// It knows of no registers.
template <class... Args>
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, void (* /*kernel*/)(Args...),
                                                          int threads, size_t bytes) {
  *blocks = lorafleet::emulator::resident_blocks(threads, bytes);
  return cudaSuccess;
}

template <class... Args>
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, void (* /*kernel*/)(Args...)) {
  attributes->ptxVersion = lorafleet::emulator::code_architecture();
  return cudaSuccess;
}

// ---- Barriers and shuffles. Masks always name the whole warp.

namespace lorafleet::emulator {

struct Shuffle {
  uint64_t own;
  int from;
  uint64_t result;

  static void run(const Lanes& lanes) {
    for (void* lane : lanes) {
      if (lane == nullptr) continue;
      auto& shuffle = *static_cast<Shuffle*>(lane);
      const auto* source = static_cast<const Shuffle*>(lanes[shuffle.from]);
      shuffle.result = source != nullptr ? source->own : ~uint64_t{0};
    }
  }
};

inline int own_lane() { return static_cast<int>(threadIdx.x % kLanes); }

}  // namespace lorafleet::emulator

template <class T>
T __shfl_sync(unsigned /*mask*/, T value, int from) {
  using namespace lorafleet::emulator;
  Shuffle shuffle = {0, from & (kLanes - 1), 0};
  std::memcpy(&shuffle.own, &value, sizeof(T));
  meet_warp(Shuffle::run, &shuffle);
  std::memcpy(&value, &shuffle.result, sizeof(T));
  return value;
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int bits) {
  return __shfl_sync(mask, value, lorafleet::emulator::own_lane() ^ bits);
}

template <class T>
T __shfl_up_sync(unsigned mask, T value, int distance) {
  const int lane = lorafleet::emulator::own_lane();
  return __shfl_sync(mask, value, lane >= distance ? lane - distance : lane);
}

inline void __syncwarp() {
  lorafleet::emulator::meet_warp([](const lorafleet::emulator::Lanes&) {}, nullptr);
}
inline void __syncthreads() { lorafleet::emulator::meet_block(true); }
inline int __syncthreads_and(bool vote) { return lorafleet::emulator::meet_block(vote).no == 0; }
inline int __syncthreads_or(bool vote) { return lorafleet::emulator::meet_block(vote).yes > 0; }
inline void __threadfence() {}

// ---- Memory

template <class T>
T __ldg(const T* from) {
  return *from;
}

template <class T>
T __ldcg(const T* from) {
  return *from;
}

template <class T>
  requires std::is_integral_v<T>
T atomicAdd(T* to, std::type_identity_t<T> value) {
  return std::exchange(*to, *to + value);
}

inline int atomicOr(int* to, int bits) { return std::exchange(*to, *to | bits); }

// ---- Arithmetic

template <class A, class B>
std::common_type_t<A, B> min(A a, B b) {
  return std::min<std::common_type_t<A, B>>(a, b);
}

template <class A, class B>
std::common_type_t<A, B> max(A a, B b) {
  return std::max<std::common_type_t<A, B>>(a, b);
}

#define __expf expf
inline float __fdividef(float a, float b) { return a / b; }
inline int __popc(unsigned x) { return std::popcount(x); }
inline int __clz(int x) { return std::countl_zero(static_cast<unsigned>(x)); }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline float __uint_as_float(unsigned bits) { return std::bit_cast<float>(bits); }
inline float __int_as_float(int bits) { return std::bit_cast<float>(bits); }
inline int __float_as_int(float x) { return std::bit_cast<int>(x); }
inline unsigned __float2uint_rz(float x) { return x >= 0x1p32F ? ~0U : x > 0 ? static_cast<unsigned>(x) : 0; }
inline unsigned __float2uint_rn(float x) { return __float2uint_rz(nearbyintf(x)); }
