// Packed adapters in host memory, by digest, so that one evicted from the pool comes back quickly.
#pragma once

#include <list>
#include <optional>
#include <string>
#include <unordered_map>

#include "worker/packer.h"

namespace lorafleet::worker {

// Drops the adapter that was used longest ago. One that is larger than the whole cache is not kept.
class HostCache {
 public:
  explicit HostCache(uint64_t capacity_bytes) : capacity_bytes_(capacity_bytes) {}

  std::optional<Packing> find(const std::string& digest);
  void insert(const std::string& digest, Packing packing, uint64_t bytes);  // After a miss.

 private:
  struct Entry {
    std::string digest;
    Packing packing;
    uint64_t bytes = 0;
  };

  uint64_t capacity_bytes_;
  uint64_t bytes_ = 0;
  std::list<Entry> entries_;  // Oldest first.
  std::unordered_map<std::string, std::list<Entry>::iterator> by_digest_;
};

}  // namespace lorafleet::worker
