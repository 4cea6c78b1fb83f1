// Packed adapters in host memory, by cache key, so that one evicted from the pool comes back quickly.
#pragma once

#include <optional>
#include <string>

#include "base/lru.h"
#include "worker/adapters/packer.h"

namespace lorafleet::worker {

// Drops the adapter that was used longest ago. One that is larger than the whole cache is not kept.
class HostCache {
 public:
  explicit HostCache(uint64_t capacity_bytes) : capacity_bytes_(capacity_bytes) {}

  std::optional<Packing> find(const std::string& digest) {
    const Packing* found = packings_.use(digest);
    return found != nullptr ? std::optional(*found) : std::nullopt;
  }

  void insert(const std::string& digest, Packing packing, uint64_t bytes) {
    if (bytes > capacity_bytes_) return;
    packings_.make_room(bytes, capacity_bytes_);
    packings_.put(digest, std::move(packing), bytes);
  }

 private:
  uint64_t capacity_bytes_;
  Lru<std::string, Packing> packings_;
};

}  // namespace lorafleet::worker
