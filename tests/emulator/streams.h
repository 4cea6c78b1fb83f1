// A stream does its work at once, on the caller's thread, unless it is recording a graph.
#pragma once

#include <cuda_runtime_api.h>

#include <functional>

namespace lorafleet::emulator {

cudaError_t submit(cudaStream_t stream, std::function<void()> work);

// These two refuse what the driver refuses.
cudaError_t allow_shared_bytes(const void* kernel, int bytes);
cudaError_t submit_grid(const cudaLaunchConfig_t& config, const void* kernel, std::function<void()> thread);

}  // namespace lorafleet::emulator
