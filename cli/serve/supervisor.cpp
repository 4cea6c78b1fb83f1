// Starts, restarts and drains the workers of `serve`.
#include "cli/serve/supervisor.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <csignal>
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

Supervisor::Supervisor(std::vector<Launch> launches, milliseconds drain_timeout)
    : drain_timeout_(drain_timeout) {
  replicas_.reserve(launches.size());
  for (Launch& launch : launches) replicas_.push_back({.launch = std::move(launch), .start = Clock::now()});
}

Supervisor::~Supervisor() {
  std::erase_if(replicas_, [](const Replica& replica) { return !replica.child; });
  for (const Replica& replica : replicas_) replica.child->ask_to_stop(SIGINT);
  const Clock::time_point deadline = Clock::now() + kStopGrace;
  for (const Replica& replica : replicas_) replica.child->wait_until(deadline);
}

void Supervisor::tend(int wanted, bool cluster_has_served) {
  for (int index = 0; index < std::ssize(replicas_); ++index) {
    Replica& replica = replicas_[index];
    if (replica.leave_by) {
      see_off(replica);
    } else if (replica.child && index >= wanted) {
      spdlog::info("worker {} is no longer needed", replica.child->pid());
      replica.child->ask_to_stop(SIGTERM);
      replica.leave_by = Clock::now() + drain_timeout_ + kStopGrace;
    } else if (replica.child) {
      watch(replica, cluster_has_served);
    } else if (index < wanted && Clock::now() >= replica.start) {
      replica.child = std::make_unique<Child>(replica.launch);
      replica.start = Clock::now();
      replica.may_fail = cluster_has_served;
      spdlog::info("started worker {}", replica.child->pid());
    }
  }
}

void Supervisor::see_off(Replica& replica) {
  if (!replica.child->poll() && Clock::now() < replica.leave_by) return;
  replica.child.reset();
  replica.leave_by.reset();
}

void Supervisor::watch(Replica& replica, bool cluster_has_served) {
  const std::optional<Exit> exit = replica.child->poll();
  if (replica.child->loaded() && cluster_has_served) replica.may_fail = true;
  if (!exit) return;
  if (!replica.may_fail && !exit->clean)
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
