// The CUDA runtime's devices and their memory, which is the host's.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>
#include <span>

#include "tests/emulator/streams.h"

namespace lorafleet::emulator {
namespace {

constexpr int kDevices = 4;
constexpr int kProcessors = 6;  // Few, so that grids are small and their blocks loop.
constexpr size_t kDeviceBytes = size_t{2} << 30;
constexpr size_t kAlignment = 256;
constexpr size_t kMostPoisonedBytes = size_t{4} << 20;

// An allocation starts as NaN, unless it is large, and is followed by a page that faults.
class Memory {
 public:
  void* take(size_t bytes) {
    const auto page = static_cast<size_t>(getpagesize());
    bytes = (bytes + kAlignment - 1) / kAlignment * kAlignment;
    const size_t usable = (bytes + page - 1) / page * page;
    void* mapped = mmap(nullptr, usable + page, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (mapped == MAP_FAILED) return nullptr;
    const std::span whole(static_cast<std::byte*>(mapped), usable + page);
    mprotect(&whole[usable], page, PROT_NONE);
    std::byte* data = &whole[usable - bytes];
    if (bytes <= kMostPoisonedBytes) std::memset(data, 0xff, bytes);
    const std::scoped_lock lock(mutex_);
    mappings_[data] = whole;
    return data;
  }

  cudaError_t release(void* data) {
    const std::scoped_lock lock(mutex_);
    const auto found = mappings_.find(data);
    if (found == mappings_.end()) return cudaErrorInvalidValue;
    munmap(found->second.data(), found->second.size());
    mappings_.erase(found);
    return cudaSuccess;
  }

  static Memory& all() {
    static Memory memory;
    return memory;
  }

 private:
  std::mutex mutex_;
  std::map<void*, std::span<std::byte>> mappings_;
};

}  // namespace
}  // namespace lorafleet::emulator

using namespace lorafleet::emulator;

// NOLINTBEGIN(readability-identifier-naming): CUDA's names.
cudaError_t cudaGetDeviceCount(int* count) {
  *count = kDevices;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) { return device < kDevices ? cudaSuccess : cudaErrorInvalidDevice; }

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  *properties = {.name = "emulated GPU", .major = 8, .multiProcessorCount = kProcessors};
  return cudaSetDevice(device);
}

cudaError_t cudaGetLastError() { return cudaSuccess; }

const char* cudaGetErrorString(cudaError_t status) {
  if (status == cudaErrorInvalidConfiguration) return "a grid is empty or too large";
  const bool of_capture = status >= cudaErrorStreamCaptureUnsupported && status <= cudaErrorCapturedEvent;
  return of_capture ? "a graph cannot record that" : "the emulator refuses the call";
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *free = *total = kDeviceBytes;
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** data, size_t bytes) {
  *data = Memory::all().take(bytes);
  return *data != nullptr ? cudaSuccess : cudaErrorMemoryAllocation;
}

cudaError_t cudaFree(void* data) { return Memory::all().release(data); }

cudaError_t cudaMallocHost(void** data, size_t bytes) {
  *data = std::malloc(bytes);
  return *data != nullptr ? cudaSuccess : cudaErrorMemoryAllocation;
}

cudaError_t cudaFreeHost(void* data) {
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

cudaError_t cudaFreeAsync(void* data, cudaStream_t /*stream*/) { return cudaFree(data); }

cudaError_t cudaMemsetAsync(void* data, int byte, size_t bytes, cudaStream_t stream) {
  return submit(stream, [=] { std::fill_n(static_cast<uint8_t*>(data), bytes, byte); });
}

cudaError_t cudaMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t bytes,
                              size_t rows, cudaMemcpyKind /*kind*/, cudaStream_t stream) {
  if (bytes > std::min(to_pitch, from_pitch)) return cudaErrorInvalidPitchValue;
  return submit(stream, [=] {
    for (size_t row = 0; row < rows; ++row) {
      std::copy_n(static_cast<const std::byte*>(from) + row * from_pitch, bytes,
                  static_cast<std::byte*>(to) + row * to_pitch);
    }
  });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return cudaMemcpy2DAsync(to, bytes, from, bytes, bytes, 1, kind, stream);
}
// NOLINTEND(readability-identifier-naming)
