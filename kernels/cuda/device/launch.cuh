// Launches a kernel, and lets it start before the one in front has ended.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "kernels/cuda/device/device.h"

namespace lorafleet::kernels::cuda {

inline constexpr int kWarpSize = 32;
inline constexpr unsigned kAllLanes = ~0U;

// Kernels share a processor only if they agree on how much of its cache is shared memory. In percent.
inline constexpr int kLinearCarveOut = 72;
inline constexpr int kAnyCarveOut = -1;

enum class Start {
  kInOrder,
  // Until its await_inputs(), the kernel may write nothing, and read only weights, tables and the step's
  // lists.
  kEarly,
};

struct Grid {
  dim3 blocks;
  int threads = 0;
  int shared_bytes = 0;
  Start start = Start::kInOrder;
  int carve_out = kAnyCarveOut;
};

template <class... Args>
void reserve_shared(void (*kernel)(Args...), const Grid& grid) {
  if (grid.shared_bytes == 0) return;
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, grid.shared_bytes),
        "reserving shared memory");
}

// How many of a grid's blocks one processor holds at once.
template <class... Args>
int resident_blocks(void (*kernel)(Args...), const Grid& grid) {
  reserve_shared(kernel, grid);
  int blocks = 0;
  check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, kernel, grid.threads, grid.shared_bytes),
        "asking for a kernel's occupancy");
  return blocks;
}

template <class... Args>
void launch(const Queue& queue, void (*kernel)(Args...), const Grid& grid,
            std::type_identity_t<Args>... args) {
  reserve_shared(kernel, grid);
  cudaLaunchAttribute attributes[2] = {};
  unsigned count = 0;
  if (grid.start == Start::kEarly && queue.overlaps_launches) {
    attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[count++].val.programmaticStreamSerializationAllowed = 1;
  }
  if (grid.carve_out != kAnyCarveOut) {
    attributes[count].id = cudaLaunchAttributePreferredSharedMemoryCarveout;
    attributes[count++].val.sharedMemCarveout = grid.carve_out;
  }
  const cudaLaunchConfig_t config = {grid.blocks,  dim3(grid.threads), static_cast<size_t>(grid.shared_bytes),
                                     queue.stream, attributes,         count};
  check(cudaLaunchKernelEx(&config, kernel, args...), "launching a kernel");
}

// Calls `body` with a value of the queue's number type.
template <class Body>
void with_type(const Queue& queue, Body body) {
  queue.dtype == DType::kBfloat16 ? body(__nv_bfloat16{}) : body(__half{});
}

// Lets the next kernel start, if it asked to start early.
__device__ inline void release_next() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Waits for the kernels in front to end. Some block must call it, or those behind could overtake them.
__device__ inline void await_inputs() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

}  // namespace lorafleet::kernels::cuda
