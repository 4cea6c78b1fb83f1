// One emulated GPU, and the driver's lock that all of a process's GPUs share.
#pragma once

#include <cuda_runtime_api.h>

#include <atomic>
#include <map>
#include <mutex>
#include <set>
#include <span>

namespace lorafleet::emulator {

// Every launch takes it for a moment.
std::mutex& driver_lock();

class Gpu {
 public:
  static Gpu& at(int index);
  static Gpu& current() { return at(current_index()); }
  static int& current_index();  // The calling thread's.

  // ---- Memory. An allocation starts as NaN, unless it is large, and is followed by a page that faults.
  void* allocate(size_t bytes);  // Null if the GPU is full.
  bool release(void* data);      // False if it is not this GPU's.
  // Memory that the driver takes for itself. False if the GPU is full.
  bool reserve(size_t bytes);
  void unreserve(size_t bytes);
  size_t free_bytes();
  // Whether these bytes lie within one allocation.
  bool holds(const void* data, size_t bytes);

  // ---- Streams
  void add(cudaStream_t stream);
  void remove(cudaStream_t stream);
  // Waits for all its streams while holding the driver's lock. The real driver may do so whenever it loads a
  // kernel, prepares a graph, or takes or frees memory, so the emulator always does.
  void stall();

  // ---- Kernels
  // The first use of each kernel stalls, and takes memory. False if the GPU is full.
  bool load(const void* kernel, size_t bytes);
  void allow_shared_bytes(const void* kernel, size_t bytes);
  size_t shared_limit(const void* kernel);

  // While the profiler is stopped, which is in the warm-up, work is checked and skipped.
  void set_profiled(bool profiled) { profiled_ = profiled; }
  bool computes() const;

 private:
  struct Allocation {
    size_t bytes = 0;
    std::span<std::byte> mapping;
  };

  std::mutex mutex_;
  std::map<const std::byte*, Allocation> allocations_;
  size_t used_ = 0;
  std::map<const void*, size_t> shared_limits_;
  std::set<const void*> loaded_;
  std::set<cudaStream_t> streams_;  // Under the driver's lock.
  std::atomic<bool> profiled_ = true;
};

}  // namespace lorafleet::emulator
