// Places requests on replicas, and moves them when one is lost. It takes events and the time, and returns
// what to send.
#pragma once

#include <map>
#include <set>
#include <unordered_map>
#include <variant>

#include "messages/message.h"
#include "scheduler/capacity.h"
#include "scheduler/catalog.h"
#include "scheduler/merge_state.h"
#include "scheduler/placement.h"
#include "scheduler/report.h"

namespace lorafleet::scheduler {

struct Withdraw {
  Ticket ticket = {};
};

struct Retire {
  std::string digest;
};

// What the router tells a batcher.
using Order = std::variant<Request, Withdraw, Retire, messages::MergeAdapters>;

struct RouterLimits {
  int vocab = 0;
  int max_model_len = 0;
  int max_waiting_requests = 0;
};

// Gateways and replicas are known by the epochs of their links.
class Router {
 public:
  using Epoch = messages::Epoch;

  // How long a request waits while every replica is merged for other adapters.
  static constexpr std::chrono::minutes kMergedPatience{2};

  explicit Router(RouterLimits limits) : limits_(limits) {}

  void on_gateway_up(Epoch gateway);
  void on_gateway_down(Epoch gateway, Time now);
  void on_submit(Epoch gateway, messages::Submit submit, Time now);
  void on_cancel(Epoch gateway, messages::RequestId id, Time now);
  void on_status_query(Epoch gateway, messages::CallId call);
  void on_set_merge(Epoch gateway, const messages::SetMerge& call, Time now);

  void on_replica_up(Epoch replica, Capacity capacity, messages::ReplicaStatus status, Time now);
  void on_replica_down(Epoch replica, Time now);
  void on_report(Epoch replica, Report report, Time now);

  void on_tick(Time now);  // Now and then.
  void on_store_change(const StoreChange& change, Time now);
  // The content that the store may now delete.
  std::vector<std::string> take_expired(Time now) { return catalog_.take_expired(now); }

  struct Actions {
    std::vector<std::pair<Epoch, messages::Message>> to_gateways;
    std::vector<std::pair<Epoch, Order>> to_batchers;
  };
  // Call it after any event.
  Actions take_actions();

  messages::ClusterStatus status() const;

 private:
  struct Tracked {
    Request request;
    Epoch gateway = {};
    std::optional<Epoch> replica;
    Stage stage = Stage::kWaiting;
    int crashes = 0;                     // Replicas lost under it since its last token.
    std::optional<Time> shut_out_since;  // While every replica is merged for others.
  };
  using Requests = std::map<Ticket, Tracked>;

  struct Replica {
    Capacity capacity;
    messages::ReplicaStatus status;
    Holdings holdings;
    MergeState merge;
    bool settled = true;  // What `merge` said when requests were last placed.
    std::optional<std::pair<Epoch, messages::CallId>> merge_call;
  };

  std::optional<messages::Failure> objection_to(const messages::Submit& submit) const;
  bool shut_out(const Stack& adapters) const;
  void place(Requests::iterator tracked, Time now);
  void place_unplaced(Time now);
  Requests::iterator find_on(Epoch replica, Ticket ticket);
  void set_stage(Tracked& tracked, Stage stage);
  void withdraw(Requests::iterator tracked, Time now);
  void fail(Requests::iterator tracked, int status, std::string message, Time now);
  void forget(Requests::iterator tracked, Time now);
  void broadcast(const messages::Message& message);

  // In router_merges.cpp.
  void on_merged(Replica& replica, const std::string& error, Time now);
  void follow_merges(Time now);
  void begin_merges();
  void answer_merge_call(Replica& replica, int status, std::string message);

  RouterLimits limits_;
  Catalog catalog_;
  std::set<Epoch> gateways_;
  std::map<Epoch, Replica> replicas_;
  Requests requests_;
  std::unordered_map<messages::RequestId, Ticket> tickets_;
  uint64_t issued_tickets_ = 0;
  int running_ = 0;
  Actions actions_;
};

}  // namespace lorafleet::scheduler
