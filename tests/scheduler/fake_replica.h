// A batcher with a fake worker, whose tokens are a hash of the KV and adapter pages that a row would read.
#pragma once

#include <array>
#include <deque>
#include <functional>
#include <map>
#include <set>

#include "scheduler/batcher.h"

namespace lorafleet::scheduler {

inline constexpr int kFakeVocab = 50;

// 16 tokens and 4 tiles a page.
Capacity fake_capacity(int pages, int max_rows = 64);

// An adapter named by a letter takes as many pages as its name is long.
Request fake_request(uint64_t ticket, int prompt_length, int max_tokens,
                     const std::vector<std::string>& adapters = {});

// What the request generates, worked out with no pages, steps or scheduler.
std::vector<model::Token> expected_tokens(const Request& request, int long_rope_above = 0);

struct Outcome {
  std::vector<model::Token> scored;
  std::vector<model::Token> generated;
  messages::Finish finish = messages::Finish::kNone;
  int cached_tokens = 0;
  int failure = 0;
  int ends = 0;
};

class FakeReplica {
 public:
  explicit FakeReplica(const Capacity& capacity, int steps_in_flight = 2);

  void add(const Request& request);
  void cancel(Ticket ticket);
  void retire(const std::string& digest);
  // Each returns false if the worker has none waiting.
  bool end_step();
  bool end_copy();
  void run_until_idle();
  int rows_of_next_step() const;  // 0 if none is waiting.
  bool has_copy() const { return !queued_copies_.empty(); }

  Time now;
  std::function<void(const Report&)> on_report;  // If set, it gets the reports, and `outcomes` does not.
  std::set<std::string> unloadable;
  std::map<Ticket, Outcome> outcomes;
  std::vector<Ticket> finish_order;
  std::vector<messages::Step> steps;  // All that were sent.
  std::vector<std::string> prefetched;
  messages::ReplicaStatus status;
  size_t most_in_flight = 0;

 private:
  struct Slot {
    messages::SlotOpening opening;
    std::map<int, int> pages;
  };

  void advance();
  messages::RunResult compute(const messages::Run& run, const messages::Segment& segment);

  Capacity capacity_;
  Batcher batcher_;
  std::map<Ticket, int> prompt_lengths_;
  std::deque<messages::Step> queued_steps_;
  std::deque<messages::PlaceAdapter> queued_copies_;
  std::map<messages::ResidentId, messages::PlaceAdapter> residents_;
  std::map<int, Slot> slots_;
  std::vector<std::array<uint64_t, 16>> pool_;
};

}  // namespace lorafleet::scheduler
