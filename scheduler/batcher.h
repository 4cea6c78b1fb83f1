// Turns one replica's requests into steps. It takes events and the time, and returns what to send.
#pragma once

#include <deque>
#include <map>
#include <tuple>
#include <unordered_map>

#include "messages/message.h"
#include "scheduler/capacity.h"
#include "scheduler/lobby.h"
#include "scheduler/orders.h"
#include "scheduler/pool.h"
#include "scheduler/report.h"
#include "scheduler/step_builder.h"

namespace lorafleet::scheduler {

struct BatcherPolicy {
  int steps_in_flight = 2;
  std::chrono::milliseconds overdue{0};  // After this wait, nothing behind a request is admitted before it.
  bool prefix_cache = true;
};

class Batcher {
 public:
  Batcher(Capacity capacity, BatcherPolicy policy);

  void take(Order order, Time now);                     // From the router.
  void receive(messages::Message message, Time now);  // From the worker.

  // The request must be unfinished, and fit the replica.
  void add(Request request, Time now);
  void cancel(Ticket ticket);
  void retire(const std::string& digest) { pool_.retire(digest); }
  // The batcher must have no request, and be given none before its report tells of the merge.
  void merge(messages::MergeAdapters order);
  void on_merged(messages::AdaptersMerged reply);
  void on_result(messages::StepResult result);
  void on_placed(const messages::AdapterPlaced& reply);

  struct Actions {
    std::vector<messages::Message> to_worker;
    Report report;
  };
  // Call it after any event.
  Actions advance(Time now);

 private:
  // Who goes first, and who is preempted last: by priority, then resumed requests, then by arrival.
  using Place = std::tuple<int, bool, Time, Ticket>;
  using Running = std::map<Place, Admission>;

  struct Waiter {
    Request request;
    Time since;
    PrefixKeys keys;
    bool prefetched = false;
  };

  struct StepInFlight {
    uint64_t number = 0;
    std::vector<StepBuilder::Scheduled> runs;
  };

  void join_line(Request request, Time now);
  void on_prepared(const messages::ConstraintPrepared& reply, Time now);
  void drop_constraint(const Request& request);
  void probe(Time now);
  void end_drain();
  bool send_step(Time now);
  bool grow_leases(Time now);
  bool find_room(Running::iterator asker, Time now);
  void admit(Time now);
  void enqueue(const Place& place, Request request, Time since);
  std::vector<int> cached_pages_of(Waiter& waiter) const;
  void start(const Place& place, Waiter waiter, std::vector<int> cached, Time now);
  void prefetch();
  void publish_pages(Admission& admission, int computed);
  bool can_run(const Admission& admission) const;
  bool outgrew_short_rope(const Admission& admission) const;
  void confirm(Running::iterator running, std::vector<model::ScoredToken> tokens);
  void fail(Running::iterator running, int status, std::string message);
  void requeue(Running::iterator running, Time now);
  void remove(Running::iterator running);
  void release_ended_leases();

  Capacity capacity_;
  BatcherPolicy policy_;
  Pool pool_;
  std::vector<messages::AdapterChoice> merged_;
  std::optional<messages::MergeAdapters> merge_order_;  // Waits for the steps in flight.
  std::optional<Drain> drain_order_;  // So does this.
  Lobby lobby_;
  std::vector<int> free_slots_;
  std::unordered_map<Ticket, Place> places_;
  std::map<Place, Waiter> waiting_;
  Running running_;
  std::vector<Lease> draining_;  // Given up, but still read by a step in flight.
  std::deque<StepInFlight> in_flight_;
  uint64_t last_ended_step_ = 0;
  uint64_t incarnations_ = 0;
  messages::ReplicaStatus status_;
  Report report_;
  std::vector<messages::Message> to_worker_;
};

}  // namespace lorafleet::scheduler
