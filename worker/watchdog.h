// Notices work that makes no progress.
#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <thread>

namespace lorafleet::worker {

// A number that changes as the work goes on, or nothing while there is none.
using Progress = std::optional<uint64_t>;

class StallTimer {
 public:
  using Clock = std::chrono::steady_clock;

  StallTimer(std::chrono::milliseconds timeout, Clock::time_point now)
      : timeout_(timeout), last_moved_(now), last_asked_(now) {}

  Clock::duration tick() const;
  // Ask once a tick.
  bool stalled(Progress progress, Clock::time_point now);

 private:
  std::chrono::milliseconds timeout_;
  Progress last_;
  Clock::time_point last_moved_;
  Clock::time_point last_asked_;
};

// Calls both functions on a thread of its own, and `on_stall` at most once.
std::jthread watch(std::chrono::milliseconds timeout, std::function<Progress()> progress,
                   std::function<void()> on_stall);

}  // namespace lorafleet::worker
