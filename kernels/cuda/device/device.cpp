// Makes CUDA's handles and finds the GPU.
#include "kernels/cuda/device/device.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <stdexcept>

#include "base/error.h"
#include "kernels/cuda/device/fill.h"

namespace lorafleet::kernels::cuda {
namespace {

// The driver tells only what all processes together use of a GPU, so this process counts its own share.
uint64_t count_allocated(int gpu, int64_t change) {
  static std::mutex mutex;
  static std::map<int, int64_t> bytes;
  const std::scoped_lock lock(mutex);
  return bytes[gpu] += change;
}

std::string version_text(int version) { return fmt::format("{}.{}", version / 1000, version % 1000 / 10); }

}  // namespace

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

void DeviceFree::operator()(void* data) const {
  cudaFree(data);
  count_allocated(gpu, -static_cast<int64_t>(bytes));
}

DeviceBytes allocate_device(size_t bytes) {
  int gpu = 0;
  check(cudaGetDevice(&gpu), "asking for the GPU in use");
  void* data = nullptr;
  check(cudaMalloc(&data, std::max<size_t>(bytes, 1)),
        fmt::format("taking {} MiB of the GPU's memory", (bytes >> 20) + 1).c_str());
  count_allocated(gpu, static_cast<int64_t>(bytes));
  return DeviceBytes(data, {gpu, bytes});
}

uint64_t allocated_bytes(int gpu) { return count_allocated(gpu, 0); }

GpuMemory measure_memory() {
  size_t free = 0;
  size_t total = 0;
  check(cudaMemGetInfo(&free, &total), "measuring free memory");
  return {.total = total, .free = free};
}

void record(const Event& event, cudaStream_t stream) {
  check(cudaEventRecord(event.get(), stream), "recording an event");
}

void wait_for(const Event& event) { check(cudaEventSynchronize(event.get()), "waiting for the GPU"); }

void wait_for(cudaStream_t stream) { check(cudaStreamSynchronize(stream), "waiting for the GPU"); }

void order_after(const Event& event, cudaStream_t stream) {
  check(cudaStreamWaitEvent(stream, event.get()), "ordering two streams");
}

int count_devices() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaSuccess) return count;
  cudaGetLastError();
  int driver = 0;
  cudaDriverGetVersion(&driver);
  const bool no_driver =
      status == cudaErrorStubLibrary || (status == cudaErrorInsufficientDriver && driver == 0);
  if (no_driver || status == cudaErrorNoDevice) return 0;
  throw InputError(fmt::format(
      "the NVIDIA driver cannot be used: {} (error {}). The driver supports CUDA {}, and this build uses "
      "CUDA "
      "{}. {} the driver, or give --device cpu",
      cudaGetErrorString(status), static_cast<int>(status), version_text(driver),
      version_text(CUDART_VERSION), status == cudaErrorInsufficientDriver ? "Upgrade" : "Repair"));
}

void use_device(int gpu) {
  if (const cudaError_t status = cudaSetDevice(gpu); status != cudaSuccess)
    check(status, fmt::format("opening GPU {}", gpu).c_str());
}

DeviceInfo open_device(int gpu) {
  if (count_devices() == 0)
    throw InputError("no CUDA GPU can be used: there is no NVIDIA driver, or it shows this process no GPU");
  cudaDeviceProp properties = {};
  check(cudaGetDeviceProperties(&properties, gpu), "reading a GPU's properties");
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
