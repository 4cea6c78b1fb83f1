// Checks a kernel's launch against the GPU's limits.
#include "tests/emulator/launches.h"

#include <algorithm>
#include <span>
#include <utility>

#include "tests/emulator/gpu.h"
#include "tests/emulator/settings.h"
#include "tests/emulator/streams.h"
#include "tests/emulator/threads.h"

namespace lorafleet::emulator {
namespace {

constexpr unsigned kMaxGridSide = 65535;
constexpr size_t kKernelBytes = size_t{1} << 20;

bool starts_early(const cudaLaunchConfig_t& config) {
  return std::ranges::count(std::span(config.attrs, config.numAttrs),
                            cudaLaunchAttributeProgrammaticStreamSerialization, &cudaLaunchAttribute::id) > 0;
}

}  // namespace

cudaError_t allow_shared_bytes(const void* kernel, int bytes) {
  if (std::cmp_greater(bytes, settings().gpu.shared_bytes)) return cudaErrorInvalidValue;
  Gpu::current().allow_shared_bytes(kernel, bytes);
  return cudaSuccess;
}

cudaError_t submit_grid(const cudaLaunchConfig_t& config, const void* kernel, std::function<void()> thread) {
  const int gpu = Gpu::current_index();
  if (config.stream->gpu != gpu) return cudaErrorInvalidResourceHandle;
  if (fails("cudaLaunchKernelEx", gpu)) return cudaErrorLaunchFailure;
  if (starts_early(config) && (code_architecture() < 90 || fails("early-start", gpu)))
    return cudaErrorNotSupported;
  const dim3 blocks = config.gridDim;
  const auto threads = static_cast<int>(config.blockDim.x);
  if (std::min({blocks.x, blocks.y, blocks.z}) == 0 || std::max(blocks.y, blocks.z) > kMaxGridSide ||
      threads < 1 || threads > kMaxBlockThreads ||
      config.dynamicSmemBytes > Gpu::current().shared_limit(kernel))
    return cudaErrorInvalidConfiguration;
  if (!Gpu::current().load(kernel, kKernelBytes)) return cudaErrorMemoryAllocation;
  return submit(config.stream,
                [blocks, threads, bytes = config.dynamicSmemBytes, body = std::move(thread)](bool computes) {
                  if (computes) run_grid(blocks, threads, bytes, body);
                });
}

int resident_blocks(int threads, size_t shared_bytes) {
  constexpr size_t kReservedBytes = 1024;  // For each block.
  constexpr size_t kMostThreads = 1536;
  return static_cast<int>(std::min(kMostThreads / threads, (settings().gpu.shared_bytes + kReservedBytes) /
                                                               (shared_bytes + kReservedBytes)));
}

int code_architecture() { return settings().gpu.capability < 90 ? 80 : 90; }

}  // namespace lorafleet::emulator
