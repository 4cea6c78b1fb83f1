// Random weights, and the delivery of a step's upload.
#include "kernels/cuda/device/fill.h"
#include "kernels/cuda/device/launch.cuh"
#include "kernels/cuda/device/numbers.cuh"
#include "kernels/random.h"

namespace lorafleet::kernels::cuda {
namespace {

constexpr int kThreads = 256;

__global__ void deliver(const std::byte* upload, const Parcel* parcels) {
  const Parcel parcel = parcels[blockIdx.x];
  const auto* from = reinterpret_cast<const uint32_t*>(upload + parcel.offset);
#pragma unroll 4
  for (unsigned i = threadIdx.x; i < parcel.bytes / 4; i += kThreads)
    static_cast<uint32_t*>(parcel.to)[i] = from[i];
}

template <class T>
__global__ void fill_pairs(unsigned* to, int64_t pairs, float amplitude, uint64_t key) {
  const float unit = amplitude * 0x1p-31F;
  for (int64_t i = blockIdx.x * kThreads + threadIdx.x; i < pairs; i += gridDim.x * kThreads) {
    const uint64_t bits = scramble(key + i);
    to[i] = pack_pair<T>(static_cast<int32_t>(bits) * unit, static_cast<int32_t>(bits >> 32) * unit);
  }
}

}  // namespace

void deliver_parcels(const Queue& queue, const std::byte* upload, const Parcel* parcels, int count) {
  launch(queue, deliver, {.blocks = dim3(count), .threads = kThreads}, upload, parcels);
}

void fill_random(const Queue& queue, uint16_t* to, int64_t count, float amplitude, uint64_t seed) {
  with_type(queue, [&]<class T>(T) {
    launch(queue, fill_pairs<T>, {.blocks = dim3(1024), .threads = kThreads}, reinterpret_cast<unsigned*>(to),
           count / 2, amplitude, scramble(seed));
  });
}

int kernel_architecture() {
  cudaFuncAttributes attributes = {};
  const cudaError_t status = cudaFuncGetAttributes(&attributes, deliver);
  if (status == cudaErrorNoKernelImageForDevice || status == cudaErrorInvalidDeviceFunction) {
    cudaGetLastError();
    return 0;
  }
  check(status, "loading the kernels");
  return attributes.ptxVersion;
}

}  // namespace lorafleet::kernels::cuda
