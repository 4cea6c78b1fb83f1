// How many replicas the cluster should have. It takes the cluster's status and the time, and keeps no clock.
#pragma once

#include <optional>

#include "messages/requests.gen.h"
#include "scheduler/request.h"

namespace lorafleet::scheduler {

struct ScalingPolicy {
  int min_replicas = 0;
  std::optional<int> max_replicas;
  int target_requests = 32;
  std::chrono::milliseconds up_after{0};
  std::chrono::milliseconds down_after{0};
};

class Scaler {
 public:
  static constexpr std::chrono::milliseconds kPeriod{200};

  Scaler(ScalingPolicy policy, Time start);

  // Call it every kPeriod or so. Returns the replicas to ask for.
  int update(const messages::ClusterStatus& status, Time now);

 private:
  // A time in which every sample wanted a change in one direction, and the smallest change that any wanted.
  struct Streak {
    Time since;
    int replicas = 0;
  };

  double load_of(const messages::ClusterStatus& status) const;
  int floor_of(const messages::ClusterStatus& status);
  int bounded(double replicas) const;

  ScalingPolicy policy_;
  Time start_;
  int desired_;
  uint64_t steps_ = 0;
  std::optional<Streak> above_;
  std::optional<Streak> below_;
};

}  // namespace lorafleet::scheduler
