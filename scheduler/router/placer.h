// Moves requests: onto a replica, off it, over to another, and out of the scheduler.
#pragma once

#include "scheduler/router/replica_set.h"
#include "scheduler/router/request_table.h"

namespace lorafleet::scheduler {

class Placer {
 public:
  Placer(RequestTable& requests, ReplicaSet& replicas, RouterOutbox& outbox)
      : requests_(requests), replicas_(replicas), outbox_(outbox) {}

  // ---- For unplaced requests
  // The request may stay unplaced, or fail. A suspect of crashes stays, for CrashIsolation to assign.
  void place(RoutedRequest& tracked, Time now);
  void place_all(Time now);
  void assign(RoutedRequest& tracked, RoutedReplica& replica, const Hints& hints, Time now);

  // ---- These leave a request unplaced
  void detach(RoutedRequest& tracked);  // For one that its batcher no longer has.
  void withdraw(RoutedRequest& tracked);

  // ---- These move several
  // The replica must already be closed to its requests.
  void evacuate(RoutedReplica& replica, Time now);
  // Takes from each replica with more than its part the latest requests that lose nothing by moving.
  void share_load_with(RoutedReplica& newcomer, Time now);

  // ---- These end a request. Only `cancel` tells its batcher.
  void cancel(RoutedRequest& tracked, Time now);
  void fail(RoutedRequest& tracked, int status, std::string message, Time now);
  void finish(RoutedRequest& tracked, Time now);

 private:
  RequestTable& requests_;
  ReplicaSet& replicas_;
  RouterOutbox& outbox_;
  uint64_t tickets_ = 0;
};

}  // namespace lorafleet::scheduler
