// A GPU's memory is the host's, mapped without backing, so that only the pages in use cost anything.
#include "tests/emulator/gpu.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <vector>

#include "tests/emulator/settings.h"
#include "tests/emulator/streams.h"

namespace lorafleet::emulator {
namespace {

constexpr size_t kAlignment = 256;
constexpr size_t kMostPoisonedBytes = size_t{4} << 20;
constexpr size_t kContextBytes = size_t{400} << 20;
constexpr size_t kDefaultSharedBytes = size_t{48} << 10;

size_t round_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

}  // namespace

std::mutex& driver_lock() {
  static std::mutex lock;
  return lock;
}

Gpu& Gpu::at(int index) {
  static std::vector<Gpu> gpus(settings().gpus);
  return gpus.at(index);
}

int& Gpu::current_index() {
  static thread_local int index = 0;
  return index;
}

void* Gpu::allocate(size_t bytes) {
  const auto page = static_cast<size_t>(getpagesize());
  bytes = round_up(bytes, kAlignment);
  if (!reserve(bytes)) return nullptr;
  const size_t usable = round_up(bytes, page);
  void* mapped = mmap(nullptr, usable + page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapped == MAP_FAILED) {
    unreserve(bytes);
    return nullptr;
  }
  const std::span mapping(static_cast<std::byte*>(mapped), usable + page);
  std::byte* data = &mapping[usable - bytes];
  if (settings().computes) {
    mprotect(mapped, usable, PROT_READ | PROT_WRITE);
    if (bytes <= kMostPoisonedBytes) std::memset(data, 0xff, bytes);
  }
  const std::scoped_lock lock(mutex_);
  allocations_[data] = {bytes, mapping};
  return data;
}

bool Gpu::release(void* data) {
  const std::scoped_lock lock(mutex_);
  const auto found = allocations_.find(static_cast<std::byte*>(data));
  if (found == allocations_.end()) return false;
  munmap(found->second.mapping.data(), found->second.mapping.size());
  used_ -= found->second.bytes;
  allocations_.erase(found);
  return true;
}

bool Gpu::reserve(size_t bytes) {
  const std::scoped_lock lock(mutex_);
  if (kContextBytes + settings().others_bytes + used_ + bytes > settings().gpu.bytes) return false;
  used_ += bytes;
  return true;
}

void Gpu::unreserve(size_t bytes) {
  const std::scoped_lock lock(mutex_);
  used_ -= bytes;
}

size_t Gpu::free_bytes() {
  const std::scoped_lock lock(mutex_);
  const size_t total = settings().gpu.bytes;
  return total - std::min(total, kContextBytes + settings().others_bytes + used_);
}

bool Gpu::holds(const void* data, size_t bytes) {
  const auto* first = static_cast<const std::byte*>(data);
  const std::scoped_lock lock(mutex_);
  auto found = allocations_.upper_bound(first);
  if (found == allocations_.begin()) return false;
  --found;
  return first + bytes <= found->first + found->second.bytes;
}

void Gpu::add(cudaStream_t stream) {
  const std::scoped_lock lock(driver_lock());
  streams_.insert(stream);
}

void Gpu::remove(cudaStream_t stream) {
  const std::scoped_lock lock(driver_lock());
  streams_.erase(stream);
}

void Gpu::stall() {
  const std::scoped_lock lock(driver_lock());
  for (cudaStream_t stream : streams_) stream->queue.wait_until_idle();
}

bool Gpu::load(const void* kernel, size_t bytes) {
  if (const std::scoped_lock lock(mutex_); !loaded_.insert(kernel).second) return true;
  stall();
  return reserve(bytes);
}

void Gpu::allow_shared_bytes(const void* kernel, size_t bytes) {
  const std::scoped_lock lock(mutex_);
  shared_limits_[kernel] = bytes;
}

size_t Gpu::shared_limit(const void* kernel) {
  const std::scoped_lock lock(mutex_);
  return shared_limits_.try_emplace(kernel, kDefaultSharedBytes).first->second;
}

bool Gpu::computes() const { return settings().computes && (profiled_ || settings().computes_warm_up); }

}  // namespace lorafleet::emulator
