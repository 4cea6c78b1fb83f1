// Changes the adapters that replicas have merged. Such a replica first finishes its requests.
#pragma once

#include <set>

#include "scheduler/router/replica_set.h"

namespace lorafleet::scheduler {

class MergeCoordinator {
 public:
  MergeCoordinator(ReplicaSet& replicas, AdapterRefs& catalog, RouterOutbox& outbox, int vocab)
      : replicas_(replicas), catalog_(catalog), outbox_(outbox), vocab_(vocab) {}

  void recall(const std::map<std::string, std::string>& facts);
  // A replica merges what was last asked of its id, unless its --merge has changed since.
  void on_replica_up(RoutedReplica& replica);
  // Returns false if it has refused the call.
  bool on_call(RoutedReplica& replica, const PendingCall& call, const std::string& stack);
  void on_merged(RoutedReplica& replica, const std::string& error, Time now);
  void on_replica_lost(RoutedReplica& replica, Time now);

  // Call it after any of those, and after a change to the catalog. Returns whether a replica has opened to
  // requests or closed to them.
  bool follow_catalog();
  // Orders the merges of the replicas that have no request left. Returns whether there were any.
  bool begin_merges();

 private:
  void answer(RoutedReplica& replica, int status, std::string message);

  ReplicaSet& replicas_;
  AdapterRefs& catalog_;
  RouterOutbox& outbox_;
  int vocab_;
  std::map<std::string, std::string> asked_;  // By fact key: a replica's --merge, a line end, and the stack.
  std::set<Epoch> unsettled_;                 // Replicas whose weights are to change.
};

}  // namespace lorafleet::scheduler
