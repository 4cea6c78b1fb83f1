// The PTX instructions that C++ has no words for: tensor-core products and asynchronous copies.
// tests/emulator has a stand-in for each.
//
// In a fragment, lane 4g + t holds row g (of a left operand or a result) or column g (of a right operand), at
// elements 2t and 2t + 1. A result's c[0], c[1] are of row g, and c[2], c[3] of row g + 8.
#pragma once

#include "kernels/cuda/device/numbers.cuh"

namespace lorafleet::kernels::cuda {

// c[16, 8] += a[16, 16] b[16, 8]. `a` holds rows g and g + 8 of the first eight columns, then of the last
// eight.
template <class T>
__device__ inline void multiply_16(float (&c)[4], const uint4& a, unsigned b0, unsigned b1) {
  if constexpr (kIsBfloat16<T>) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
        "{%0,%1,%2,%3},{%4,%5,%6,%7},{%8,%9},{%0,%1,%2,%3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
  } else {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3},{%4,%5,%6,%7},{%8,%9},{%0,%1,%2,%3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
  }
}

// c[16, 8] += a[16, 32] b[32, 8], of unsigned and signed bytes.
__device__ inline void multiply_int8(int (&c)[4], const uint4& a, unsigned b0, unsigned b1) {
  asm("mma.sync.aligned.m16n8k32.row.col.s32.u8.s8.s32 {%0,%1,%2,%3},{%4,%5,%6,%7},{%8,%9},{%0,%1,%2,%3};"
      : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
}

// The same of E4M3 numbers, from Hopper on.
__device__ inline void multiply_fp8(float (&c)[4], const uint4& a, unsigned b0, unsigned b1) {
#if __CUDA_ARCH__ >= 900
  asm("mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e4m3.f32 {%0,%1,%2,%3},{%4,%5,%6,%7},{%8,%9},{%0,%1,%2,%3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
#else
  __trap();
#endif
}

// c[16, 8] += a[16, 8] b[8, 8].
template <class T>
__device__ inline void multiply_8(float (&c)[4], unsigned a0, unsigned a1, unsigned b) {
  if constexpr (kIsBfloat16<T>) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3},{%4,%5},{%6},{%0,%1,%2,%3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a0), "r"(a1), "r"(b));
  } else {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3},{%4,%5},{%6},{%0,%1,%2,%3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a0), "r"(a1), "r"(b));
  }
}

// As many bytes as the launch asked for.
__device__ inline uint4* dynamic_shared() {
  extern __shared__ uint4 vectors[];
  return vectors;
}

__device__ inline unsigned shared_address(const void* pointer) {
  return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
}

// Four 8 × 8 matrices from shared memory; lane 8m + r names row r of matrix m.
__device__ inline uint4 load_fragments(const uint4* row) {
  uint4 f;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3},[%4];"
               : "=r"(f.x), "=r"(f.y), "=r"(f.z), "=r"(f.w)
               : "r"(shared_address(row))
               : "memory");
  return f;
}

__device__ inline uint4 load_fragments_transposed(const uint4* row) {
  uint4 f;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3},[%4];"
               : "=r"(f.x), "=r"(f.y), "=r"(f.z), "=r"(f.w)
               : "r"(shared_address(row))
               : "memory");
  return f;
}

// Starts a copy to shared memory. If not `live`, it writes zeros and reads nothing.
__device__ inline void copy_async(uint4* to, const uint4* from, bool live = true) {
  asm volatile("cp.async.cg.shared.global [%0],[%1],16,%2;" ::"r"(shared_address(to)), "l"(from),
               "r"(live ? 16 : 0)
               : "memory");
}

__device__ inline void copy_async(uint2* to, const uint2* from, bool live) {
  asm volatile("cp.async.ca.shared.global [%0],[%1],8,%2;" ::"r"(shared_address(to)), "l"(from),
               "r"(live ? 8 : 0)
               : "memory");
}

__device__ inline void end_copy_group() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits for this thread's groups of copies, but for the newest `Pending`.
template <int Pending>
__device__ inline void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

// For weights, which a block reads once and no running kernel writes.
__device__ inline uint4 load_once(const uint4* from) {
  uint4 v;
  asm volatile("ld.global.nc.L1::no_allocate.v4.u32 {%0,%1,%2,%3},[%4];"
               : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
               : "l"(from));
  return v;
}

__device__ inline float power_of_two(float x) {
  float result;
  asm("ex2.approx.ftz.f32 %0,%1;" : "=f"(result) : "f"(x));
  return result;
}

}  // namespace lorafleet::kernels::cuda
