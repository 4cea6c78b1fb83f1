// Turns one replica's requests into steps. It takes events and the time, and returns what to send.
#pragma once

#include <deque>
#include <unordered_map>

#include "scheduler/batcher/admitter.h"
#include "scheduler/batcher/not_ready.h"
#include "scheduler/batcher/training_gate.h"
#include "scheduler/orders.h"

namespace lorafleet::scheduler {

class Batcher {
 public:
  Batcher(Capacity capacity, BatcherPolicy policy);
  Batcher(Batcher&&) = default;  // A copy would point into the original.

  void take(Order order, Time now);                   // From the router, or the training service.
  void receive(messages::Message message, Time now);  // From the worker.

  // The request must be unfinished, and fit the replica.
  void add(Request request, Time now);
  void cancel(Ticket ticket);
  void retire(const std::string& digest) { admitter_.pool().retire(digest); }
  // The batcher must have no request, and be given none before its report tells of the merge.
  void merge(messages::MergeAdapters order);
  void on_merged(messages::AdaptersMerged reply);
  void on_result(messages::StepResult result);
  void on_placed(const messages::AdapterPlaced& reply);

  struct Actions {
    std::vector<messages::Message> to_worker;
    Report report;
    std::optional<TrainingNews> training;
    std::optional<Time> wake_at;  // Call advance no later.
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

    bool has_drafts() const;
  };

  void join_line(Request request, Time now);
  void on_prepared(const messages::ConstraintPrepared& reply, Time now);
  void on_mask_ready(const messages::MaskReady& ready);
  void on_encoded(const messages::ImagesEncoded& reply);
  void drop_constraint(const Request& request);
  bool send_step(Time now);
  void probe(Time now);
  void end_drain();
  void train(Time now);
  void on_run_ended(Lane& lane, Lane::Running::iterator running, const StepBuilder::Scheduled& run,
                    messages::RunResult result);
  bool fail_on_bad_token(Lane& lane, Lane::Running::iterator running,
                         std::span<const model::ScoredToken> tokens);
  bool confirm(Admission& admission, std::vector<model::ScoredToken> tokens);
  bool add_pooled(Admission& admission, std::vector<float> sum, int end);
  void fail(Lane& lane, Lane::Running::iterator running, int status, std::string message);
  void remove(Lane& lane, Lane::Running::iterator running);

  int steps_in_flight_;
  bool speculation_;
  Admitter admitter_;
  NotReady not_ready_;
  TrainingGate training_;
  bool takes_training_ = true;  // False from a drain until it is undone.
  bool merging_ = false;
  std::unordered_map<Ticket, Position> positions_;      // Of the requests in lanes.
  std::optional<messages::MergeAdapters> merge_order_;  // These two wait for the steps in flight to end.
  std::optional<Drain> drain_order_;
  std::deque<StepInFlight> in_flight_;
  messages::ReplicaStatus status_;
  Report report_;
  std::vector<messages::Message> to_worker_;
};

}  // namespace lorafleet::scheduler
