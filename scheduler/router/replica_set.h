// The replicas as the router knows them, and which of them would take a request.
#pragma once

#include <map>

#include "scheduler/capacity.h"
#include "scheduler/router/merge_state.h"
#include "scheduler/router/outbox.h"
#include "scheduler/router/placement.h"
#include "scheduler/router/routed_request.h"

namespace lorafleet::scheduler {

enum class Duty : uint8_t { kServing, kDraining, kDrained };

struct RoutedReplica {
  Epoch epoch = {};
  Capacity capacity;
  messages::ReplicaStatus status;
  std::map<Ticket, RoutedRequest*> requests;
  Holdings holdings;
  MergeState merge;
  std::optional<PendingCall> merge_call;
  Duty duty = Duty::kServing;
  bool leaving = false;  // Its worker has been told to stop.
  std::vector<PendingCall> drain_calls;

  const std::string& id() const { return capacity.replica.name; }
  RoutedRequest* find(Ticket ticket) const;
  // Whether it will take the request once any merge has ended, provided that the request fits.
  bool takes(const messages::Submit& submit) const;
  // The request as its batcher gets it: with cache keys for digests, or with no adapters on a merged replica.
  Request form_of(Request request) const;
  std::optional<std::string> misfit(const Request& request) const;
};

class ReplicaSet {
 public:
  struct Search {
    std::vector<RoutedReplica*> open;  // They could take the request now, if it fits.
    bool awaited = false;              // Another soon could.
  };

  RoutedReplica& add(Epoch epoch, Capacity capacity, messages::ReplicaStatus status);
  void erase(Epoch epoch) { replicas_.erase(epoch); }

  RoutedReplica* find(Epoch epoch);
  std::vector<RoutedReplica*> with_id(const std::string& id);
  std::map<Epoch, RoutedReplica>& all() { return replicas_; }
  const std::map<Epoch, RoutedReplica>& all() const { return replicas_; }

  Search search_for(const RoutedRequest& tracked);
  // Why none of the serving replicas takes the request. Nothing if one does, or if none serves.
  std::optional<std::string> why_none_takes(const messages::Submit& submit) const;

  // The replica that runs suspects of crashes, and nothing else.
  std::optional<Epoch> isolation_replica;

 private:
  std::map<Epoch, RoutedReplica> replicas_;
};

}  // namespace lorafleet::scheduler
