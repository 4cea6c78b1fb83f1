// Keeps as many workers of `serve` running as are wanted.
#pragma once

#include <chrono>
#include <memory>
#include <vector>

#include "cli/serve/child.h"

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
  Supervisor(std::vector<Launch> launches, std::chrono::milliseconds drain_timeout);
  // Asks the workers to stop, and kills those that do not.
  ~Supervisor();
  Supervisor(const Supervisor&) = delete;
  Supervisor& operator=(const Supervisor&) = delete;

  // Runs the first `wanted` workers and drains the rest. Call it often, on the main thread. Throws if one
  // that was started before the cluster had served fails without having served itself, since it would fail
  // again.
  void tend(int wanted, bool cluster_has_served);

 private:
  using Clock = std::chrono::steady_clock;

  struct Replica {
    Launch launch;
    std::unique_ptr<Child> child;  // Null until `start`.
    Clock::time_point start;
    Backoff backoff;
    bool may_fail = false;
    std::optional<Clock::time_point> leave_by;  // While it drains.
  };

  static void watch(Replica& replica, bool cluster_has_served);
  static void see_off(Replica& replica);

  std::vector<Replica> replicas_;
  std::chrono::milliseconds drain_timeout_;
};

}  // namespace lorafleet::cli
