// Gets adapters' files on a thread of its own: from the worker's disk, or else from the scheduler.
#pragma once

#include <atomic>

#include "base/threads/task_queue.h"
#include "worker/adapters/disk_cache.h"
#include "worker/adapters/fetcher.h"

namespace lorafleet::worker {

struct Supply {
  std::vector<Content> contents;  // One a digest, unless there is an error.
  std::string error;
  messages::Tier tier = messages::Tier::kDisk;  // The slowest that was needed.
};

class Supplier {
 public:
  Supplier(const messages::ConnectionSetup& scheduler, DiskCache disk, OnFatal on_fatal);
  ~Supplier() { stop(); }

  // Never blocks. It outlasts a lost scheduler, and calls `then` on its own thread, in the order asked.
  // A digest may be a cache key.
  void get(std::vector<std::string> digests, std::function<void(Supply)> then);
  void stop();

  bool linked() const { return fetcher_.linked(); }
  uint64_t disk_hits() const { return disk_hits_; }
  uint64_t fetches() const { return fetches_; }

 private:
  std::optional<Content> find_or_fetch(const std::string& digest, messages::Tier& tier);

  Fetcher fetcher_;
  DiskCache disk_;
  std::atomic<uint64_t> disk_hits_ = 0;
  std::atomic<uint64_t> fetches_ = 0;
  std::stop_source stopping_;
  TaskQueue thread_;
};

// Runs `load`, and returns why an adapter was refused, or nothing if none was.
std::string refusal_of(const std::function<void()>& load);

}  // namespace lorafleet::worker
