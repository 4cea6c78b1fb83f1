// A batcher with a fake worker, which ends a step or a copy when the test says so.
#pragma once

#include "scheduler/batcher/batcher.h"
#include "tests/scheduler/fake_worker.h"

namespace lorafleet::scheduler {

struct Outcome {
  std::vector<model::Token> scored;
  std::vector<model::Token> generated;
  messages::Finish finish = messages::Finish::kNone;
  int cached_tokens = 0;
  int queued_us = 0;
  int failure = 0;
  int ends = 0;
};

class FakeReplica {
 public:
  explicit FakeReplica(const Capacity& capacity, int steps_in_flight = 2);

  void add(Request request);
  void cancel(Ticket ticket) { take(Withdraw{ticket}); }
  void retire(const std::string& digest) { take(Retire{digest}); }
  void take(Order order);
  // Each returns false if the worker has none waiting. A step takes 10 ms.
  bool end_step();
  bool end_copy();
  bool end_compilation();
  bool end_mask();
  void run_until_idle();  // Leaves constraints uncompiled.

  FakeWorker worker;
  Time now;
  std::map<Ticket, Outcome> outcomes;
  std::vector<Ticket> finish_order;
  std::vector<messages::Step> steps;  // All that were sent.
  std::vector<std::string> prefetched;
  std::optional<bool> drained;  // What the worker was last told.
  messages::ReplicaStatus status;
  size_t most_in_flight = 0;

 private:
  void receive(messages::Message message);
  void advance();

  Batcher batcher_;
  std::map<Ticket, int> prompt_lengths_;
};

}  // namespace lorafleet::scheduler
