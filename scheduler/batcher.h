// Turns one replica's requests into steps. It takes events and the time, and returns what to send.
#pragma once

#include <deque>
#include <unordered_map>

#include "messages/message.h"
#include "scheduler/capacity.h"
#include "scheduler/lanes.h"
#include "scheduler/lobby.h"
#include "scheduler/orders.h"
#include "scheduler/pool.h"
#include "scheduler/report.h"

namespace lorafleet::scheduler {

struct BatcherPolicy {
  int steps_in_flight = 2;
  std::chrono::milliseconds overdue{0};  // After this wait, nothing behind a request is admitted before it.
  bool prefix_cache = true;
};

class Batcher {
 public:
  Batcher(Capacity capacity, BatcherPolicy policy);
  Batcher(Batcher&&) = default;  // A copy would point into the original.

  void take(Order order, Time now);                   // From the router.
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
  struct Position {
    Lane* lane = nullptr;
    Place place;
  };

  struct StepInFlight {
    uint64_t number = 0;
    std::vector<StepBuilder::Scheduled> runs;
  };

  enum class Attempt : uint8_t { kAdmitted, kNoRoom, kRoomIsComing, kLoaderIsBusy, kHeldBack };
  enum class Standing : uint8_t { kFree, kRestrained, kBackground };
  enum class Rows : uint8_t { kDecodes, kPrompts };

  void join_line(Request request, Time now);
  void enqueue(Lane& lane, const Place& place, Request request, Time since);
  void on_prepared(const messages::ConstraintPrepared& reply, Time now);
  void drop_constraint(const Request& request);
  void probe(Time now);
  void end_drain();
  void publish_pages(Admission& admission, int computed);
  void confirm(Lane& lane, Lane::Running::iterator running, std::vector<model::ScoredToken> tokens);
  void fail(Lane& lane, Lane::Running::iterator running, int status, std::string message);
  void remove(Lane& lane, Lane::Running::iterator running);
  Request give_up(Lane& lane, Lane::Running::iterator running);
  void release_ended_leases();
  int running() const {
    return capacity_.replica.max_slots - static_cast<int>(free_slots_.size() + given_up_.size());
  }

  // In batcher_admission.cpp.
  void grow_leases(Time now);
  bool find_room(const Admission& asker, Time now);
  void admit(Time now);
  Attempt try_to_admit(Lane& lane, Lane::Waiting::iterator place, Time now);
  bool would_queue_up(const Lane& lane, const Request& request) const;
  bool needs_load(const Request& request) const;
  bool overdue(const Waiter& waiter, Time now) const { return now - waiter.since >= policy_.overdue; }
  Lane* victim_for(const Lane& asker, const Waiter& waiter, Time now) const;
  std::vector<int> cached_pages_of(Waiter& waiter) const;
  void start(Lane& lane, const Place& place, Waiter waiter, std::vector<int> cached, Time now);
  void preempt(Lane& lane, Time now);
  void requeue(Lane& lane, Lane::Running::iterator running, Time now);
  void prefetch();

  // In batcher_steps.cpp.
  bool send_step(Time now);
  void fill(StepBuilder& builder);
  int add_rows(StepBuilder& builder, Standing standing, Rows kind, int most);
  int short_step_rows() const;
  bool can_run(const Admission& admission) const;
  bool has_pages(const Admission& admission) const;
  bool outgrew_short_rope(const Admission& admission) const;

  Capacity capacity_;
  BatcherPolicy policy_;
  Pool pool_;
  std::vector<messages::AdapterChoice> merged_;
  std::optional<messages::MergeAdapters> merge_order_;  // Waits for the steps in flight.
  std::optional<Drain> drain_order_;                    // So does this.
  Lobby lobby_;
  std::vector<int> free_slots_;
  Lanes lanes_;
  std::unordered_map<Ticket, Position> positions_;  // Of the requests in lanes.
  std::vector<Lease> given_up_;                     // But still read by a step in flight.
  std::deque<StepInFlight> in_flight_;
  uint64_t last_ended_step_ = 0;
  uint64_t incarnations_ = 0;
  messages::ReplicaStatus status_;
  Report report_;
  std::vector<messages::Message> to_worker_;
};

}  // namespace lorafleet::scheduler
