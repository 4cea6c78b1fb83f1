// Packed adapters in host memory, by digest, so that one evicted from the pool comes back quickly.
#pragma once

#include <list>
#include <memory>
#include <string>
#include <unordered_map>

#include "kernels/operations.h"

namespace lorafleet::worker {

// Drops the adapter that was used longest ago. One that is larger than the whole cache is not kept.
class HostCache {
 public:
  using Packed = std::shared_ptr<const kernels::PackedAdapter>;

  explicit HostCache(uint64_t capacity_bytes) : capacity_bytes_(capacity_bytes) {}

  Packed find(const std::string& digest);                                 // Null on a miss.
  void insert(const std::string& digest, Packed packed, uint64_t bytes);  // After a miss.

 private:
  struct Entry {
    std::string digest;
    Packed packed;
    uint64_t bytes = 0;
  };

  uint64_t capacity_bytes_;
  uint64_t bytes_ = 0;
  std::list<Entry> entries_;  // Oldest first.
  std::unordered_map<std::string, std::list<Entry>::iterator> by_digest_;
};

}  // namespace lorafleet::worker
