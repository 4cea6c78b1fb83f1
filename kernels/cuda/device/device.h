// Owners of CUDA's handles, and the one place where its error codes become exceptions.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <memory>
#include <string>
#include <type_traits>

#include "base/tensor.h"

namespace lorafleet::kernels::cuda {

// Throws std::runtime_error, or InputError if memory ran out. `doing` completes "while ...".
void check(cudaError_t status, const char* doing);

// For a handle type that is a pointer.
template <auto Destroy>
struct Destroyer {
  template <class T>
  void operator()(T* handle) const {
    Destroy(handle);
  }
};
template <class Pointer, auto Destroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Pointer>, Destroyer<Destroy>>;

using Stream = Owned<cudaStream_t, cudaStreamDestroy>;
using Event = Owned<cudaEvent_t, cudaEventDestroy>;
using PinnedBytes = Owned<std::byte*, cudaFreeHost>;

Stream make_stream();  // It does not wait for the default stream.
Event make_event();    // A thread that waits for it sleeps.
PinnedBytes make_pinned(size_t bytes);

// Frees device memory, and takes it off its GPU's count.
struct DeviceFree {
  int gpu = 0;
  size_t bytes = 0;
  void operator()(void* data) const;
};
using DeviceBytes = std::unique_ptr<void, DeviceFree>;

DeviceBytes allocate_device(size_t bytes);  // On the calling thread's GPU.
uint64_t allocated_bytes(int gpu);          // All that this process holds there through allocate_device.

struct GpuMemory {
  uint64_t total = 0;
  uint64_t free = 0;
};

GpuMemory measure_memory();  // Of the calling thread's GPU.

void record(const Event& event, cudaStream_t stream);
void wait_for(const Event& event);
void wait_for(cudaStream_t stream);
// Makes what `stream` gets from now on wait for the event's last record.
void order_after(const Event& event, cudaStream_t stream);

// Freeing one waits for the whole device, so none is freed while steps run.
template <class T>
class DeviceArray {
 public:
  DeviceArray() = default;
  explicit DeviceArray(size_t size) : data_(allocate_device(size * sizeof(T))), size_(size) {}

  T* data() const { return static_cast<T*>(data_.get()); }
  size_t size() const { return size_; }
  void fill_bytes(int byte, cudaStream_t stream) const {
    check(cudaMemsetAsync(data(), byte, size_ * sizeof(T), stream), "filling memory");
  }
  // These bits are NaN in all three number types.
  void poison(cudaStream_t stream) const { fill_bytes(0xff, stream); }

 private:
  DeviceBytes data_;
  size_t size_ = 0;
};

// Where and how a kernel is launched.
struct Queue {
  cudaStream_t stream = nullptr;
  DType dtype = DType::kBfloat16;
  bool overlaps_launches = false;  // The device and the code built for it have programmatic dependent launch.

  // For what follows a collective, whose kernels are not ours.
  Queue in_order() const { return {stream, dtype, false}; }
};

struct DeviceInfo {
  std::string name;
  int processors = 0;
  bool overlaps_launches = false;
};

// 0 if there is no driver or no GPU. Throws InputError if there is a driver that does not work.
int count_devices();
// Makes a visible GPU the calling thread's.
void use_device(int gpu);
// Likewise. Throws InputError if there is no such GPU, or if the kernels cannot run on it.
DeviceInfo open_device(int gpu = 0);

constexpr int divide_up(int a, int b) { return (a + b - 1) / b; }

}  // namespace lorafleet::kernels::cuda
