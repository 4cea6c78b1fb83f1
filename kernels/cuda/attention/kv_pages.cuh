// Writes and reads eight elements of the keys and values, in the model's type or in FP8.
#pragma once

#include "kernels/cuda/device/fp8.cuh"
#include "kernels/cuda/device/instructions.cuh"
#include "kernels/cuda/slots.h"

namespace lorafleet::kernels::cuda {

// The index of a position's first element. Values are the heads after the keys.
__device__ inline int64_t kv_index(const KvView& kv, int page, int head, int position) {
  const int token = (head << kv.page_shift) + (position & ((1 << kv.page_shift) - 1));
  return page * kv.page_elements + token * kv.head_dim;
}

template <class T>
__device__ inline void store_in_kv(const KvView& kv, int64_t index, const Floats& values) {
  if (kv.in_fp8) {
    *reinterpret_cast<uint2*>(static_cast<uint8_t*>(kv.layer) + index) = pack_fp8(values);
  } else {
    *reinterpret_cast<uint4*>(static_cast<uint16_t*>(kv.layer) + index) = pack<T>(values);
  }
}

// As copy_async. FP8 codes fill half of `to`: once they have come, call widen_in_place.
template <bool Fp8>
__device__ inline void fetch_from_kv(uint4* to, const KvView& kv, int64_t index, bool live) {
  if constexpr (Fp8) {
    copy_async(reinterpret_cast<uint2*>(to),
               reinterpret_cast<const uint2*>(static_cast<const uint8_t*>(kv.layer) + index), live);
  } else {
    copy_async(to, reinterpret_cast<const uint4*>(static_cast<const uint16_t*>(kv.layer) + index), live);
  }
}

template <class T>
__device__ inline void widen_in_place(uint4& fetched) {
  fetched = widen_fp8<T>({fetched.x, fetched.y});
}

// Calls `body` with KvView::in_fp8 as a constant.
template <class Body>
void with_kv_type(const KvView& kv, Body body) {
  kv.in_fp8 ? body(std::true_type{}) : body(std::false_type{});
}

}  // namespace lorafleet::kernels::cuda
