// Brings adapters into the host cache and the pool on a thread of its own, while steps go on.
#pragma once

#include <deque>
#include <map>

#include "worker/adapters/host_cache.h"
#include "worker/adapters/supplier.h"

namespace lorafleet::worker {

struct Placement {
  messages::AdapterPlaced reply;
  // One for each of this node's ranks, valid until evicted; none on an error.
  std::vector<const kernels::ResidentAdapter*> slices;
  HostParts host;
};

// No call blocks. An adapter in the host cache never waits for one that is being fetched.
class Loader {
 public:
  // Stop `supplier` before destroying this.
  Loader(RankDevices& shards, model::AdapterBase base, Supplier& supplier, uint64_t host_cache_bytes,
         OnFatal on_fatal);

  // Once `stop` is requested, the pages are not written and `on_placed` is not called.
  void place(messages::PlaceAdapter order, std::stop_token stop, std::function<void(Placement)> on_placed);
  // Goes as far as the host cache, and gives way to every placement.
  void prefetch(std::string digest);
  void evict(messages::ResidentId resident);
  // Evicts every adapter, keeps the host cache, and calls `then`.
  void clear(std::function<void()> then);
  void stop() { thread_.abandon(); }

  uint64_t host_hits() const { return host_hits_; }

 private:
  struct Order {
    messages::PlaceAdapter place;
    std::stop_token stop;
    std::function<void(Placement)> on_placed;
  };

  void fetch_next();
  void on_supply(const std::string& digest, const Supply& supply);
  void fulfil(const Order& order, const Packing& packing, messages::Tier tier, const std::string& error);

  RankDevices& shards_;
  model::AdapterBase base_;
  Supplier& supplier_;
  HostCache cache_;
  std::deque<Order> orders_;            // Those that missed the host cache.
  std::deque<std::string> prefetches_;  // Likewise.
  bool fetching_ = false;
  std::map<messages::ResidentId, std::vector<std::unique_ptr<kernels::ResidentAdapter>>> residents_;
  std::atomic<uint64_t> host_hits_ = 0;
  TaskQueue thread_;
};

}  // namespace lorafleet::worker
