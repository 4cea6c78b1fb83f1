// Host memory: lazily touched mappings, and how much of it this process may still take.
#pragma once

#include <cstddef>
#include <filesystem>

#include "kernels/backend.h"

namespace lorafleet::kernels::cpu {

enum class PageSize : uint8_t {
  kSmall,  // For memory of which little may ever be used.
  kHuge,   // For memory that steps stream through.
};

// Zeroed, page-aligned memory that becomes resident only where it is touched.
class Mapping {
 public:
  Mapping() = default;
  // Throws InputError if the address space cannot be had.
  Mapping(size_t bytes, PageSize page_size);
  Mapping(Mapping&& other) noexcept;
  Mapping& operator=(Mapping&& other) noexcept;
  ~Mapping();

  std::byte* data() const { return data_; }
  size_t size() const { return size_; }
  // Sets every bit, which is a NaN in each number type.
  void poison() const;

 private:
  std::byte* data_ = nullptr;
  size_t size_ = 0;
};

// A mapping that holds `count` values of a trivial type.
template <class T>
class MappedArray {
 public:
  MappedArray() = default;
  explicit MappedArray(size_t count, PageSize page_size = PageSize::kSmall)
      : mapping_(count * sizeof(T), page_size) {}

  T* data() const { return reinterpret_cast<T*>(mapping_.data()); }
  T& operator[](size_t index) const { return data()[index]; }
  size_t size() const { return mapping_.size() / sizeof(T); }
  size_t bytes() const { return mapping_.size(); }
  void poison() const { mapping_.poison(); }

 private:
  Mapping mapping_;
};

inline constexpr int kCacheLineBytes = 64;

// Takes the bytes from other cores' caches early. A store that must wait for that holds up the next task.
inline void prefetch_to_write(const void* address, size_t bytes) {
  for (size_t offset = 0; offset < bytes; offset += kCacheLineBytes) {
    const std::byte* line = static_cast<const std::byte*>(address) + offset;
#ifdef __x86_64__
    asm volatile("prefetchw %a0" : : "p"(line));  // The compiler's baseline lacks it.
#else
    __builtin_prefetch(line, /*rw=*/1);
#endif
  }
}

// The machine's total and available memory, lowered to the tightest limit of this process's control groups.
// `root` is the folder that holds proc/ and sys/.
DeviceMemory host_memory(const std::filesystem::path& root = "/");

}  // namespace lorafleet::kernels::cpu
