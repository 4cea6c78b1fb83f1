// The CUDA runtime's calls about the driver and its devices.
#include <cuda_profiler_api.h>

#include <cstdio>

#include "tests/emulator/gpu.h"
#include "tests/emulator/settings.h"

using namespace lorafleet::emulator;

// NOLINTBEGIN(readability-identifier-naming): CUDA's names.
cudaError_t cudaDriverGetVersion(int* version) {
  *version = settings().driver_version;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  if (settings().driver_version / 1000 < CUDART_VERSION / 1000) return cudaErrorInsufficientDriver;
  if (fails("cudaGetDeviceCount", 0)) return cudaErrorSystemNotReady;
  *count = settings().gpus;
  return *count > 0 ? cudaSuccess : cudaErrorNoDevice;
}

cudaError_t cudaSetDevice(int device) {
  if (device >= settings().gpus) return cudaErrorInvalidDevice;
  if (fails("cudaSetDevice", device)) return cudaErrorDevicesUnavailable;
  Gpu::current_index() = device;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  *device = Gpu::current_index();
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  if (device >= settings().gpus) return cudaErrorInvalidDevice;
  const GpuModel& gpu = settings().gpu;
  *properties = {};
  std::snprintf(properties->name, sizeof(properties->name), "emulated %s", gpu.name);
  properties->totalGlobalMem = gpu.bytes;
  properties->major = gpu.capability / 10;
  properties->minor = gpu.capability % 10;
  properties->multiProcessorCount = gpu.processors;
  return cudaSuccess;
}

cudaError_t cudaProfilerStop() {
  Gpu::current().set_profiled(false);
  return cudaSuccess;
}

cudaError_t cudaProfilerStart() {
  Gpu::current().set_profiled(true);
  return cudaSuccess;
}

cudaError_t cudaGetLastError() { return cudaSuccess; }

const char* cudaGetErrorString(cudaError_t status) {
  switch (status) {
    case cudaErrorInsufficientDriver:
      return "the driver is older than the runtime";
    case cudaErrorSystemNotReady:
      return "the system is not ready";
    case cudaErrorDevicesUnavailable:
      return "the GPU is busy";
    case cudaErrorInvalidConfiguration:
      return "a grid is empty or too large";
    case cudaErrorInvalidResourceHandle:
      return "the stream is another GPU's";
    case cudaErrorIllegalAddress:
      return "the bytes lie in no allocation of this GPU";
    default:
      const bool of_capture = status >= cudaErrorStreamCaptureUnsupported && status <= cudaErrorCapturedEvent;
      return of_capture ? "a graph cannot record that" : "the emulator refuses the call";
  }
}
// NOLINTEND(readability-identifier-naming)
