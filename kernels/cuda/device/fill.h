// Kernels that only write memory: random weights, and a step's upload.
#pragma once

#include <cstdint>

#include "kernels/cuda/device/device.h"

namespace lorafleet::kernels::cuda {

// One piece of an upload. `offset` is from the upload's start; it and `to` are aligned to 4 bytes.
struct alignas(16) Parcel {
  void* to = nullptr;
  uint32_t offset = 0;
  uint32_t bytes = 0;
};

void deliver_parcels(const Queue& queue, const std::byte* upload, const Parcel* parcels, int count);

// Uniform in ±amplitude. `count` is even.
void fill_random(const Queue& queue, uint16_t* to, int64_t count, float amplitude, uint64_t seed);

// The architecture that the code which this GPU runs was written for, such as 90; 0 if it can run none.
int kernel_architecture();

}  // namespace lorafleet::kernels::cuda
