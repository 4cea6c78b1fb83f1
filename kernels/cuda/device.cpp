// Makes CUDA's handles and finds the GPU.
#include "kernels/cuda/device.h"

#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>

#include "config/error.h"
#include "kernels/cuda/fill.h"

namespace lorafleet::kernels::cuda {

void check(cudaError_t status, const char* doing) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Or a later call would report this failure again.
  if (status == cudaErrorMemoryAllocation) throw InputError(fmt::format("out of memory while {}", doing));
  throw std::runtime_error(fmt::format("CUDA failed while {}: {}", doing, cudaGetErrorString(status)));
}

Stream make_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "making a stream");
  return Stream(stream);
}

Event make_event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming | cudaEventBlockingSync), "making an event");
  return Event(event);
}

PinnedBytes make_pinned(size_t bytes) {
  void* data = nullptr;
  check(cudaMallocHost(&data, bytes), "pinning host memory");
  return PinnedBytes(static_cast<std::byte*>(data));
}

void* allocate_device(size_t bytes) {
  void* data = nullptr;
  check(cudaMalloc(&data, std::max<size_t>(bytes, 1)),
        fmt::format("taking {} MiB of the GPU's memory", (bytes >> 20) + 1).c_str());
  return data;
}

void record(const Event& event, cudaStream_t stream) {
  check(cudaEventRecord(event.get(), stream), "recording an event");
}

void wait_for(const Event& event) { check(cudaEventSynchronize(event.get()), "waiting for the GPU"); }

void wait_for(cudaStream_t stream) { check(cudaStreamSynchronize(stream), "waiting for the GPU"); }

void order_after(const Event& event, cudaStream_t stream) {
  check(cudaStreamWaitEvent(stream, event.get()), "ordering two streams");
}

void use_device(int gpu) { check(cudaSetDevice(gpu), "choosing a GPU"); }

DeviceInfo open_device(int gpu) {
  cudaDeviceProp properties = {};
  if (const cudaError_t status = cudaGetDeviceProperties(&properties, gpu); status != cudaSuccess) {
    cudaGetLastError();
    throw InputError(fmt::format("no CUDA GPU can be used: {}", cudaGetErrorString(status)));
  }
  use_device(gpu);
  const int capability = properties.major * 10 + properties.minor;
  const int built_for = capability < 80 ? 0 : kernel_architecture();
  if (built_for == 0) {
    throw InputError(
        fmt::format("the GPU {} has compute capability {}.{}, for which this build has no code; the CUDA "
                    "back end needs 8.0 "
                    "or later, and a match in LORAFLEET_CUDA_ARCHITECTURES",
                    properties.name, properties.major, properties.minor));
  }
  return {.name = properties.name,
          .processors = properties.multiProcessorCount,
          .overlaps_launches = built_for >= 90};
}

}  // namespace lorafleet::kernels::cuda
