// The scheduler role: the store, the listening socket and the actors behind it.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "config/settings.h"

namespace lorafleet::scheduler {

class Metrics;

// What the catalog held at the start.
struct StoredAdapters {
  std::vector<std::string> shared;  // The names that every tenant can ask for.
  size_t others = 0;                // Those of tenants, and those that are not served.
};

class Scheduler {
 public:
  // Opens the store, adds the adapters given at start, and serves on its own threads until destroyed. Throws
  // InputError for a taken port, a locked data folder, or an unusable model or adapter.
  Scheduler(const config::RoleSettings& role, const config::SchedulerSettings& settings);
  ~Scheduler();

  const Metrics& metrics() const;

  std::string endpoint() const;  // With the port that was picked.
  int desired_replicas() const;
  const StoredAdapters& stored_adapters() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace lorafleet::scheduler
