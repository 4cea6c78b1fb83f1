// Passes messages between the two at once, and keeps what became of each request.
#include "tests/scheduler/fake_replica.h"

#include <gtest/gtest.h>

#include <algorithm>

namespace lorafleet::scheduler {

FakeReplica::FakeReplica(const Capacity& capacity, int steps_in_flight)
    : worker(capacity.replica),
      batcher_(capacity, {.steps_in_flight = steps_in_flight, .overdue = std::chrono::milliseconds(100)}) {
  worker.windows = capacity.windows;
  worker.state_pages = capacity.state_pages;
}

void FakeReplica::add(Request request) {
  prompt_lengths_[request.ticket] = request.length();
  request.arrival = now;
  take(std::move(request));
}

void FakeReplica::take(Order order) {
  batcher_.take(std::move(order), now);
  advance();
}

void FakeReplica::receive(messages::Message message) {
  batcher_.receive(std::move(message), now);
  advance();
}

void FakeReplica::advance() {
  Batcher::Actions actions = batcher_.advance(now);
  for (messages::Message& message : actions.to_worker) {
    if (const auto* step = std::get_if<messages::Step>(&message)) steps.push_back(*step);
    if (const auto* prefetch = std::get_if<messages::PrefetchAdapter>(&message))
      prefetched.push_back(prefetch->digest);
    if (const auto* set = std::get_if<messages::SetDrained>(&message)) drained = set->drained;
    worker.take(std::move(message));
  }
  most_in_flight = std::max(most_in_flight, worker.steps().size());
  status = actions.report.status;
  for (const auto& [ticket, progress] : actions.report.progress) {
    Outcome& outcome = outcomes[ticket];
    int position = progress.position;
    for (const model::ScoredToken& token : progress.tokens) {
      const int generated = position++ - prompt_lengths_[ticket];
      EXPECT_TRUE(generated < 0 || generated == std::ssize(outcome.generated));
      (generated < 0 ? outcome.scored : outcome.generated).push_back(token.token);
    }
    outcome.finish = progress.finish;
    outcome.queued_us = progress.queued_us;
    outcome.cached_tokens = progress.cached_tokens;
    if (progress.finish == messages::Finish::kNone) continue;
    ++outcome.ends;
    finish_order.push_back(ticket);
  }
  for (const auto& [ticket, failure] : actions.report.failures) {
    outcomes[ticket].failure = failure.status;
    ++outcomes[ticket].ends;
  }
}

bool FakeReplica::end_step() {
  if (worker.steps().empty()) return false;
  now += std::chrono::milliseconds(10);
  receive(worker.end_step());
  return true;
}

bool FakeReplica::end_copy() {
  if (worker.copies().empty()) return false;
  receive(worker.end_copy());
  return true;
}

bool FakeReplica::end_compilation() {
  if (worker.compilations().empty()) return false;
  receive(worker.end_compilation());
  return true;
}

bool FakeReplica::end_mask() {
  if (worker.late_masks() == 0) return false;
  receive(worker.end_mask());
  return true;
}

void FakeReplica::run_until_idle() {
  while (end_copy() || end_step()) ASSERT_LT(steps.size(), 100000U);
}

}  // namespace lorafleet::scheduler
