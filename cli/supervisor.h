// Keeps the workers of `serve` running.
#pragma once

#include <chrono>
#include <memory>
#include <vector>

#include "cli/child.h"

namespace lorafleet::cli {

// The wait before a restart doubles while crashes follow each other closely.
class Backoff {
 public:
  std::chrono::milliseconds after_crash(std::chrono::milliseconds uptime);

 private:
  std::chrono::milliseconds delay_{0};
};

class Supervisor {
 public:
  explicit Supervisor(std::vector<Launch> launches);
  // Asks the workers to stop, and kills those that do not.
  ~Supervisor();
  Supervisor(const Supervisor&) = delete;
  Supervisor& operator=(const Supervisor&) = delete;

  // Starts the workers that are due. Call it often, on the main thread. Throws if one fails that has never
  // served, since it would fail again; a worker has served once it has loaded and `cluster_has_served`.
  void tend(bool cluster_has_served);

 private:
  using Clock = std::chrono::steady_clock;

  struct Replica {
    Launch launch;
    std::unique_ptr<Child> child;  // Null until `start`.
    Clock::time_point start;
    Backoff backoff;
    bool has_served = false;
  };

  static void watch(Replica& replica, bool cluster_has_served);

  std::vector<Replica> replicas_;
};

}  // namespace lorafleet::cli
