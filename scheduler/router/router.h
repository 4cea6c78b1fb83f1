// Places requests on replicas, and moves them when one leaves. It takes events and the time, and returns what
// to send. The classes beside it do the work, and it tells them of each event.
#pragma once

#include "scheduler/cluster/limiter.h"
#include "scheduler/router/crashes/isolation.h"
#include "scheduler/router/merges.h"
#include "scheduler/router/placer.h"

namespace lorafleet::scheduler {

struct RouterLimits {
  int vocab = 0;
  int max_model_len = 0;
  int max_waiting_requests = 0;
  std::chrono::milliseconds quarantine = std::chrono::hours(1);
};

class Router {
 public:
  using Actions = RouterActions;

  explicit Router(RouterLimits limits) : limits_(limits) {}
  Router(const Router&) = delete;  // Its parts point at each other.
  Router& operator=(const Router&) = delete;

  void on_gateway_up(Epoch gateway);
  void on_gateway_down(Epoch gateway, Time now);
  void on_submit(Epoch gateway, messages::Submit submit, Time now);
  void on_cancel(Epoch gateway, messages::RequestId id, Time now);
  void on_ask_permit(Epoch gateway, const messages::AskPermit& call, Time now);
  void on_return_permit(const messages::ReturnPermit& returned, Time now) {
    limiter_.take_back(returned, now);
  }
  void on_lift_quarantine(Epoch gateway, const messages::LiftQuarantine& call);
  void on_status_query(Epoch gateway, messages::CallId call, Time now);
  void on_set_merge(Epoch gateway, const messages::SetMerge& call, Time now);
  void on_drain(Epoch gateway, const messages::DrainReplica& call, Time now);

  void on_replica_up(Epoch epoch, Capacity capacity, messages::ReplicaStatus status, Time now);
  void on_replica_down(Epoch epoch, Time now);
  void on_report(Epoch epoch, Report report, Time now);

  void on_tick(Time now);
  void on_demand(int desired_replicas, int64_t job_lines);  // These are only shown in the status.
  void on_store_change(const StoreChange& change, Time now);
  // The content that the store may now delete.
  std::vector<std::string> take_expired(Time now, const AdapterRefs::Pinned& pinned = {}) {
    return catalog_.take_expired(now, pinned);
  }

  // Call it after any event.
  Actions take_actions();

  messages::ClusterStatus status() const;
  // Without the digests of running and waiting requests, which take a walk over all of them.
  messages::ClusterStatus summary() const;

 private:
  std::optional<messages::Failure> objection_to(const messages::Submit& submit, Time now) const;
  bool make_room_for(Epoch gateway, const messages::Submit& submit, Time now);
  void take_progress(RoutedReplica& replica, std::vector<TicketProgress> progress, Time now);

  RoutedReplica* find_by_id(const std::string& id, const PendingCall& call, std::string_view verb);
  void put_to_work(RoutedReplica& replica, Time now);
  void drain(RoutedReplica& replica, Time now);
  void on_drained(RoutedReplica& replica);
  void answer_drain_calls(RoutedReplica& replica, int status, const std::string& message);
  void follow_merges(Time now);
  // After the set of replicas that take requests has changed.
  void place_again(Time now);
  void announce_status() { outbox_.to_all_gateways(status()); }

  RouterLimits limits_;
  AdapterRefs catalog_;
  RouterOutbox outbox_;
  RequestTable requests_{catalog_, limits_.max_waiting_requests};
  ReplicaSet replicas_;
  Placer placer_{requests_, replicas_, outbox_};
  CrashIsolation isolation_{requests_, replicas_, placer_, limits_.quarantine};
  MergeCoordinator merges_{replicas_, catalog_, outbox_, limits_.vocab};
  RecentAdapters recent_adapters_;
  Limiter limiter_;

  Time last_query_;  // The status counts what is left of a quarantine from then.
  int desired_replicas_ = 0;
  int64_t job_lines_ = 0;
  uint64_t failovers_ = 0;
  uint64_t departed_draft_tokens_ = 0;  // Of the replicas that have left.
  uint64_t departed_accepted_tokens_ = 0;
  uint64_t lost_replicas_ = 0;
};

}  // namespace lorafleet::scheduler
