// Places requests on replicas, and moves them when one leaves. It takes events and the time, and returns what
// to send.
#pragma once

#include <map>
#include <set>
#include <unordered_map>

#include "messages/frame.h"
#include "scheduler/capacity.h"
#include "scheduler/catalog.h"
#include "scheduler/merge_state.h"
#include "scheduler/orders.h"
#include "scheduler/placement.h"
#include "scheduler/quarantine.h"
#include "scheduler/waiting_room.h"

namespace lorafleet::scheduler {

struct RouterLimits {
  int vocab = 0;
  int max_model_len = 0;
  int max_waiting_requests = 0;
  std::chrono::milliseconds quarantine = std::chrono::hours(1);
};

// Gateways and replicas are known by the epochs of their links.
class Router {
 public:
  using Epoch = messages::Epoch;

  // How long a request waits while there are replicas, but none that could take it.
  static constexpr std::chrono::minutes kStrandedPatience{2};
  // How long suspects wait for a lost replica's return, rather than be tried on the last one.
  static constexpr std::chrono::seconds kLastReplicaPatience{10};

  explicit Router(RouterLimits limits) : limits_(limits), waiting_room_(limits.max_waiting_requests) {}
  Router(Router&&) = default;  // A copy would point into the original.

  void on_gateway_up(Epoch gateway);
  void on_gateway_down(Epoch gateway, Time now);
  void on_submit(Epoch gateway, messages::Submit submit, Time now);
  void on_cancel(Epoch gateway, messages::RequestId id, Time now);
  void on_status_query(Epoch gateway, messages::CallId call);
  void on_set_merge(Epoch gateway, const messages::SetMerge& call, Time now);
  void on_drain(Epoch gateway, const messages::DrainReplica& call, Time now);

  void on_replica_up(Epoch epoch, Capacity capacity, messages::ReplicaStatus status, Time now,
                     uint32_t protocol = messages::kProtocolVersion);
  void on_replica_down(Epoch epoch, Time now);
  void on_report(Epoch epoch, Report report, Time now);

  void on_tick(Time now);
  void on_demand(int desired_replicas, int64_t job_lines);  // Only to be told in the status.
  void on_store_change(const StoreChange& change, Time now);
  // The content that the store may now delete.
  std::vector<std::string> take_expired(Time now, const Catalog::Pinned& pinned = {}) {
    return catalog_.take_expired(now, pinned);
  }

  struct Actions {
    std::vector<std::pair<Epoch, messages::Message>> to_gateways;
    std::vector<std::pair<Epoch, Order>> to_batchers;
    std::optional<Time> next_tick;  // Call on_tick no later.
  };
  // Call it after any event.
  Actions take_actions();

  messages::ClusterStatus status() const;
  // Without the digests of running and waiting requests, which take a walk over all of them.
  messages::ClusterStatus summary() const;

 private:
  using Caller = std::pair<Epoch, messages::CallId>;
  enum class Duty : uint8_t { kServing, kDraining, kDrained };

  struct Replica {
    Epoch epoch = {};
    Capacity capacity;
    messages::ReplicaStatus status;
    bool older = false;  // Its protocol has neither constraints nor draining.
    std::map<Ticket, Tracked*> requests;
    Holdings holdings;
    MergeState merge;
    std::optional<Caller> merge_call;
    Duty duty = Duty::kServing;
    bool leaving = false;  // Its worker has been told to stop.
    std::vector<Caller> drain_calls;

    const std::string& id() const { return capacity.replica.name; }
    Tracked* find(Ticket ticket) const;
    bool takes(const messages::Submit& submit) const;  // Once its weights have settled, and if it fits.
    Request form_of(Request request) const;            // A merged replica runs it without adapters.
    std::optional<std::string> misfit(const Request& request) const;
  };

  struct Search {
    std::vector<Replica*> open;  // They could take the request now, if it fits.
    bool awaited = false;        // Another soon could.
  };

  std::optional<messages::Failure> objection_to(const messages::Submit& submit, Time now) const;
  bool make_room_for(Epoch gateway, const messages::Submit& submit, Time now);
  void take_progress(Replica& replica, std::vector<TicketProgress> progress, Time now);
  void set_stage(Tracked& tracked, Stage stage);
  void cancel(Tracked& tracked, Time now);
  void fail(Tracked& tracked, int status, std::string message, Time now);
  void forget(Tracked& tracked, Time now);
  void broadcast(const messages::Message& message);
  void answer(const Caller& caller, int status, std::string message);

  // In router_placement.cpp.
  std::optional<std::string> shut_out(const messages::Submit& submit) const;
  Search search_for(const Tracked& tracked);
  void place(Tracked& tracked, Time now);
  void place_unplaced(Time now);
  void assign(Tracked& tracked, Replica& replica, const Hints& hints, Time now);
  void detach(Tracked& tracked);
  void withdraw(Tracked& tracked);
  void strand(Tracked& tracked, std::optional<std::string> reason, Time now);
  void evacuate(Replica& replica, Time now);
  void share_load_with(Replica& newcomer, Time now);

  // In router_replicas.cpp.
  Replica* find_by_id(const std::string& id, const Caller& caller, std::string_view verb);
  void put_to_work(Replica& replica, Time now);
  void drain(Replica& replica, Time now);
  void on_drained(Replica& replica);
  void answer_drain_calls(Replica& replica, int status, const std::string& message);

  // In router_trials.cpp.
  void blame(Replica& lost, Time now);
  void convict(Tracked& culprit, Time now);
  void follow_trials(Time now);
  bool spares_last_replica(Time now);
  Replica* ward_for(const Tracked& suspect);

  // In router_merges.cpp.
  void on_merged(Replica& replica, const std::string& error, Time now);
  void follow_merges(Time now);
  void begin_merges();
  void answer_merge_call(Replica& replica, int status, std::string message);

  RouterLimits limits_;
  Catalog catalog_;
  std::set<Epoch> gateways_;
  std::map<Epoch, Replica> replicas_;
  std::set<Epoch> unsettled_;  // Replicas whose weights are to change.
  RecentAdapters recent_adapters_;

  std::map<Serial, Tracked> requests_;
  std::unordered_map<messages::RequestId, Tracked*> by_id_;
  std::set<Serial> unplaced_;
  std::multiset<std::pair<Time, Serial>> timers_;  // Deadlines, and the ends of strandings.
  WaitingRoom waiting_room_;
  uint64_t serials_ = 0;
  uint64_t tickets_ = 0;

  Quarantine quarantine_;
  std::set<Serial> suspects_;
  std::optional<Epoch> ward_;  // The replica that runs suspects, and nothing else.
  Tracked* on_trial_ = nullptr;
  std::optional<Time> trials_adjourned_until_;
  int missing_replicas_ = 0;  // Lost, and not yet made up for.
  Time last_loss_;

  int background_ = 0;
  int desired_replicas_ = 0;
  int64_t job_lines_ = 0;
  uint64_t failovers_ = 0;
  uint64_t lost_replicas_ = 0;
  Actions actions_;
};

}  // namespace lorafleet::scheduler
