// The CUDA runtime's calls that take, fill and copy memory. A copy reads its source only when its turn comes.
#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "tests/emulator/gpu.h"
#include "tests/emulator/launches.h"
#include "tests/emulator/settings.h"
#include "tests/emulator/streams.h"

using namespace lorafleet::emulator;

// NOLINTBEGIN(readability-identifier-naming): CUDA's names.
cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *free = Gpu::current().free_bytes();
  *total = settings().gpu.bytes;
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** data, size_t bytes) {
  Gpu::current().stall();
  *data = fails("cudaMalloc", Gpu::current_index()) ? nullptr : Gpu::current().allocate(bytes);
  return *data != nullptr ? cudaSuccess : cudaErrorMemoryAllocation;
}

cudaError_t cudaFree(void* data) {
  for (int index = 0; index < settings().gpus; ++index) {
    Gpu& gpu = Gpu::at(index);
    if (!gpu.holds(data, 1)) continue;
    gpu.stall();
    return gpu.release(data) ? cudaSuccess : cudaErrorInvalidValue;
  }
  return cudaErrorInvalidValue;
}

cudaError_t cudaMallocHost(void** data, size_t bytes) {
  Gpu::current().stall();
  *data = std::malloc(bytes);
  return *data != nullptr ? cudaSuccess : cudaErrorMemoryAllocation;
}

cudaError_t cudaFreeHost(void* data) {
  Gpu::current().stall();
  std::free(data);
  return cudaSuccess;
}

cudaError_t cudaMemPoolCreate(cudaMemPool_t* pool, const cudaMemPoolProps* /*properties*/) {
  *pool = nullptr;
  return cudaSuccess;
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t /*pool*/, cudaMemPoolAttr /*attribute*/, void* /*value*/) {
  return cudaSuccess;
}

cudaError_t cudaMemPoolDestroy(cudaMemPool_t /*pool*/) { return cudaSuccess; }

cudaError_t cudaMallocFromPoolAsync(void** data, size_t bytes, cudaMemPool_t /*pool*/,
                                    cudaStream_t /*stream*/) {
  return cudaMalloc(data, bytes);
}

cudaError_t cudaFreeAsync(void* data, cudaStream_t stream) {
  return submit(stream, [data, gpu = stream->gpu](bool /*computes*/) { Gpu::at(gpu).release(data); });
}

cudaError_t cudaMemsetAsync(void* data, int byte, size_t bytes, cudaStream_t stream) {
  // Filling a pool of many gigabytes with NaN would make the host back all of it.
  constexpr size_t kMostPoisonedBytes = size_t{1} << 30;
  if (bytes == 0) return cudaSuccess;
  if (!Gpu::at(stream->gpu).holds(data, bytes)) return cudaErrorIllegalAddress;
  if (byte == 0xff && bytes > kMostPoisonedBytes) return cudaSuccess;
  return submit(stream, [=](bool computes) {
    if (computes) std::memset(data, byte, bytes);
  });
}

cudaError_t cudaMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t bytes,
                              size_t rows, cudaMemcpyKind kind, cudaStream_t stream) {
  if (bytes > std::min(to_pitch, from_pitch)) return cudaErrorInvalidPitchValue;
  if (bytes == 0 || rows == 0) return cudaSuccess;
  Gpu& gpu = Gpu::at(stream->gpu);
  const bool to_host = kind == cudaMemcpyDeviceToHost;
  if ((!to_host && !gpu.holds(to, (rows - 1) * to_pitch + bytes)) ||
      (kind != cudaMemcpyHostToDevice && !gpu.holds(from, (rows - 1) * from_pitch + bytes)))
    return cudaErrorIllegalAddress;
  return submit(stream, [=](bool computes) {
    for (size_t row = 0; row < rows; ++row) {
      std::byte* line = static_cast<std::byte*>(to) + row * to_pitch;
      if (computes) {
        std::memcpy(line, static_cast<const std::byte*>(from) + row * from_pitch, bytes);
      } else if (to_host) {
        std::memset(line, 0, bytes);
      }
    }
  });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return cudaMemcpy2DAsync(to, bytes, from, bytes, bytes, 1, kind, stream);
}
// NOLINTEND(readability-identifier-naming)
