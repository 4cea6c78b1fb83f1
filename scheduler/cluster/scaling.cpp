// Turns queued work and pool pressure into a number of replicas, with hysteresis.
#include "scheduler/cluster/scaling.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

namespace lorafleet::scheduler {
namespace {

// A replica is full once this much of its pool is pinned: KV needs room to grow.
constexpr double kFullPool = 0.8;
// A replica goes only if the rest would be at most this full, so a load near a boundary does not flap.
constexpr double kFillAfterShrinking = 0.75;
// So that a sum of shares that is whole is not rounded up.
constexpr double kRounding = 1e-6;

// In replicas.
double load_on(const messages::ReplicaStatus& replica, int target_requests) {
  const double requests = replica.running + replica.waiting;
  const int room = replica.max_running > 0 ? std::min(target_requests, replica.max_running) : target_requests;
  if (replica.running == 0 || replica.total_pages == 0) return requests / room;
  // Waiting requests are assumed to need as many pages as running ones.
  const double pools = requests / replica.running * replica.pinned_pages / (kFullPool * replica.total_pages);
  return std::max(requests / room, pools);
}

}  // namespace

Scaler::Scaler(ScalingPolicy policy, Time start)
    : policy_(policy), start_(start), desired_(policy.min_replicas) {}

int Scaler::update(const messages::ClusterStatus& status, Time now) {
  // A scheduler that restarts knows no history, so it keeps the replicas that it finds.
  if (now - start_ < policy_.down_after)
    desired_ = std::max(desired_, bounded(static_cast<double>(status.replicas.size())));

  const double load = load_of(status);
  double requests = status.unplaced;
  for (const messages::ReplicaStatus& replica : status.replicas)
    requests += replica.running + replica.waiting;
  const double floor = floor_of(status);
  // One request cannot use two replicas.
  const int needed = bounded(std::max(floor, std::min(load, requests)));
  const int enough = bounded(std::max(floor, std::min(load / kFillAfterShrinking, requests)));

  if (desired_ == 0 && needed > 0) desired_ = 1;
  if (needed <= desired_) {
    above_.reset();
  } else {
    above_ = above_ ? Streak{above_->since, std::min(above_->replicas, needed)} : Streak{now, needed};
    if (now - above_->since >= policy_.up_after) desired_ = std::exchange(above_, std::nullopt)->replicas;
  }
  if (enough >= desired_) {
    below_.reset();
  } else {
    below_ = below_ ? Streak{below_->since, std::max(below_->replicas, enough)} : Streak{now, enough};
    if (now - below_->since >= policy_.down_after) desired_ = std::exchange(below_, std::nullopt)->replicas;
  }
  return desired_;
}

double Scaler::load_of(const messages::ClusterStatus& status) const {
  double load = static_cast<double>(status.unplaced) / policy_.target_requests;
  for (const messages::ReplicaStatus& replica : status.replicas)
    load += load_on(replica, policy_.target_requests);
  return load;
}

// One replica if there is any work, beside those that cannot take it.
int Scaler::floor_of(const messages::ClusterStatus& status) {
  uint64_t steps = 0;
  int merged = 0;
  int drained = 0;
  bool in_use = false;
  bool merged_in_use = false;
  for (const messages::ReplicaStatus& replica : status.replicas) {
    steps += replica.steps;
    drained += static_cast<int>(replica.state == "drained");
    merged += static_cast<int>(replica.state == "ready" && !replica.merge.empty());
    (replica.merge.empty() ? in_use : merged_in_use) |= replica.running + replica.waiting > 0;
  }
  // Short requests come and go between two samples.
  const bool stepped = steps > std::exchange(steps_, steps);
  const bool some_unmerged = std::ssize(status.replicas) > merged + drained;
  if (in_use || status.unplaced > 0 || status.job_lines > 0 || status.training_runs > 0 ||
      (stepped && some_unmerged))
    return merged + drained + 1;
  return stepped || merged_in_use ? std::max(1, merged + drained) : 0;
}

int Scaler::bounded(double replicas) const {
  const int most = policy_.max_replicas.value_or(std::numeric_limits<int>::max());
  return std::clamp(static_cast<int>(std::ceil(replicas - kRounding)), policy_.min_replicas, most);
}

}  // namespace lorafleet::scheduler
