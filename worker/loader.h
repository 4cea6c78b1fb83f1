// Brings adapters into the pool on a thread of its own, while steps go on.
#pragma once

#include <map>

#include "kernels/backend.h"
#include "worker/fetcher.h"
#include "worker/host_cache.h"
#include "worker/job_thread.h"

namespace lorafleet::worker {

struct Placement {
  messages::AdapterPlaced reply;
  const kernels::ResidentAdapter* adapter = nullptr;  // Null on an error; otherwise valid until evicted.
};

// No call blocks. They take effect in order.
class Loader {
 public:
  Loader(kernels::Backend& backend, const kernels::BackendSetup& setup, model::AdapterBase base,
         const messages::ConnectionSetup& scheduler, uint64_t host_cache_bytes, OnFatal on_fatal);

  // `on_placed` is not called if `stop` ends the work first.
  void place(messages::PlaceAdapter order, std::stop_token stop, std::function<void(Placement)> on_placed);
  void evict(messages::ResidentId resident);
  // Evicts every adapter, keeps the host cache, and calls `then`.
  void clear(std::function<void()> then);
  void stop() { thread_.stop(); }

 private:
  HostCache::Packed pack(const std::string& digest, const std::stop_token& stop);

  kernels::Backend& backend_;
  const kernels::BackendSetup& setup_;
  model::AdapterBase base_;
  Fetcher fetcher_;
  HostCache cache_;
  std::map<messages::ResidentId, std::unique_ptr<kernels::ResidentAdapter>> residents_;
  JobThread thread_;
};

}  // namespace lorafleet::worker
