// Keeps the workers of `serve` running.
#include "cli/supervisor.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <stdexcept>

namespace lorafleet::cli {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds kFirstDelay{250};
constexpr milliseconds kLongestDelay{30'000};
constexpr milliseconds kHealthyUptime{60'000};
constexpr milliseconds kStopGrace{4'000};

}  // namespace

milliseconds Backoff::after_crash(milliseconds uptime) {
  delay_ = uptime >= kHealthyUptime ? kFirstDelay : std::clamp(2 * delay_, kFirstDelay, kLongestDelay);
  return delay_;
}

Supervisor::Supervisor(std::vector<Launch> launches) {
  replicas_.reserve(launches.size());
  for (Launch& launch : launches) replicas_.push_back({.launch = std::move(launch), .start = Clock::now()});
}

Supervisor::~Supervisor() {
  std::erase_if(replicas_, [](const Replica& replica) { return !replica.child; });
  for (const Replica& replica : replicas_) replica.child->ask_to_stop();
  const Clock::time_point deadline = Clock::now() + kStopGrace;
  for (const Replica& replica : replicas_) replica.child->wait_until(deadline);
}

void Supervisor::tend(bool cluster_has_served) {
  for (Replica& replica : replicas_) {
    if (replica.child) {
      watch(replica, cluster_has_served);
    } else if (Clock::now() >= replica.start) {
      replica.child = std::make_unique<Child>(replica.launch);
      spdlog::info("started worker {}", replica.child->pid());
    }
  }
}

void Supervisor::watch(Replica& replica, bool cluster_has_served) {
  const std::optional<Exit> exit = replica.child->poll();
  if (replica.child->loaded() && cluster_has_served) replica.has_served = true;
  if (!exit) return;
  if (!replica.has_served && !exit->clean)
    throw std::runtime_error("a worker could not start: " + exit->reason);

  const Clock::time_point now = Clock::now();
  const milliseconds delay =
      replica.backoff.after_crash(std::chrono::duration_cast<milliseconds>(now - replica.start));
  spdlog::warn("worker {} ended: {}; restarting it in {} ms", replica.child->pid(), exit->reason,
               delay.count());
  replica.child.reset();
  replica.start = now + delay;
}

}  // namespace lorafleet::cli
