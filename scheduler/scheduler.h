// The scheduler role: the store, the listening socket and the actors behind it.
#pragma once

#include <memory>
#include <string>

#include "config/settings.h"

namespace lorafleet::scheduler {

class Metrics;

class Scheduler {
 public:
  // Opens the store, adds the adapters given at start, and serves on its own threads until destroyed. Throws
  // InputError for a taken port, a locked data folder, or an unusable model or adapter.
  Scheduler(const config::RoleSettings& role, const config::SchedulerSettings& settings);
  ~Scheduler();

  const Metrics& metrics() const;

  std::string endpoint() const;  // With the port that was picked.
  int desired_replicas() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace lorafleet::scheduler
