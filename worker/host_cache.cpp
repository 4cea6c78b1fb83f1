// Least-recently-used eviction under a budget of bytes.
#include "worker/host_cache.h"

namespace lorafleet::worker {

std::optional<Packing> HostCache::find(const std::string& digest) {
  const auto found = by_digest_.find(digest);
  if (found == by_digest_.end()) return std::nullopt;
  entries_.splice(entries_.end(), entries_, found->second);
  return found->second->packing;
}

void HostCache::insert(const std::string& digest, Packing packing, uint64_t bytes) {
  if (bytes > capacity_bytes_) return;
  for (; bytes_ + bytes > capacity_bytes_; entries_.pop_front()) {
    bytes_ -= entries_.front().bytes;
    by_digest_.erase(entries_.front().digest);
  }
  bytes_ += bytes;
  by_digest_.emplace(digest, entries_.insert(entries_.end(), {digest, std::move(packing), bytes}));
}

}  // namespace lorafleet::worker
