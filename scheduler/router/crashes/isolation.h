// Finds the requests that crash workers. Suspects run one at a time, on a replica that has nothing else.
#pragma once

#include "scheduler/router/crashes/quarantine.h"
#include "scheduler/router/placer.h"

namespace lorafleet::scheduler {

class CrashIsolation {
 public:
  // How long suspects wait for a lost replica's return, rather than run on the last one.
  static constexpr std::chrono::seconds kLastReplicaPatience{10};

  CrashIsolation(RequestTable& requests, ReplicaSet& replicas, Placer& placer,
                 std::chrono::milliseconds quarantine_time)
      : requests_(requests), replicas_(replicas), placer_(placer), quarantine_time_(quarantine_time) {}

  void on_replica_up() { missing_replicas_ = std::max(0, missing_replicas_ - 1); }
  // Call it while the replica still has its requests. Each that the worker was at work on is implicated.
  void on_replica_lost(RoutedReplica& lost, Time now);
  void on_tick(Time now) { quarantine_.expire(now); }
  // Isolates the next suspect, if none is isolated. Call it after whatever may have made that possible.
  void advance(Time now);

  Quarantine& quarantine() { return quarantine_; }
  const Quarantine& quarantine() const { return quarantine_; }
  std::optional<Time> paused_until() const { return paused_until_; }

 private:
  RoutedRequest* isolated_request();
  void put_in_quarantine(RoutedRequest& culprit, Time now);
  bool spares_last_replica(Time now);
  RoutedReplica* replica_for(const RoutedRequest& suspect);

  RequestTable& requests_;
  ReplicaSet& replicas_;
  Placer& placer_;
  std::chrono::milliseconds quarantine_time_;
  Quarantine quarantine_;
  std::set<Serial> suspects_;  // Some may have ended or been cleared since the last `advance`.
  std::optional<Time> paused_until_;
  int missing_replicas_ = 0;  // Lost, and not yet replaced.
  Time last_loss_;
};

}  // namespace lorafleet::scheduler
