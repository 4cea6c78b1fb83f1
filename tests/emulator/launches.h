// How kernels and libraries hand work to a stream.
#pragma once

#include <cuda_runtime_api.h>

#include <functional>

namespace lorafleet::emulator {

// If `computes` is false, it must leave the device's memory alone.
using Work = std::function<void(bool computes)>;

// Queues the work, or adds it to the graph that the stream is recording.
cudaError_t submit(cudaStream_t stream, Work work);

// These two refuse what the driver refuses.
cudaError_t allow_shared_bytes(const void* kernel, int bytes);
int resident_blocks(int threads, size_t shared_bytes);
cudaError_t submit_grid(const cudaLaunchConfig_t& config, const void* kernel, std::function<void()> thread);

// The architecture of the code that this GPU would be given: 80 or 90.
int code_architecture();

}  // namespace lorafleet::emulator
