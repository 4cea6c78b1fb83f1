// A page that is shared, reused too early or never written changes the fake's tokens.
#include "tests/scheduler/fake_replica.h"

#include <gtest/gtest.h>

#include <algorithm>

namespace lorafleet::scheduler {
namespace {

uint64_t mix(uint64_t state, uint64_t value) {
  state = (state ^ value) * 0x9e3779b97f4a7c15ULL + 1;
  return state ^ (state >> 29);
}

uint64_t tile_of(const std::string& digest) { return std::hash<std::string>{}(digest); }
uint64_t kv_of(model::Token token, uint64_t adapters, bool long_rope) {
  return mix(mix(adapters, token), long_rope);
}

}  // namespace

Capacity fake_capacity(int pages, int max_rows) {
  return {.replica = {.name = "fake",
                      .pages = pages,
                      .page_tokens = 16,
                      .max_rows = max_rows,
                      .max_logit_rows = 8,
                      .max_slots = 12,
                      .max_model_len = 1024,
                      .max_row_groups = 2 * max_rows},
          .tiles_per_page = 4};
}

Request fake_request(uint64_t ticket, int prompt_length, int max_tokens,
                     const std::vector<std::string>& adapters) {
  Request request{
      .ticket = Ticket{ticket},
      .submit = {
          .id = messages::RequestId{ticket}, .prompt_length = prompt_length, .max_tokens = max_tokens}};
  for (int i = 0; i < prompt_length; ++i) request.submit.tokens.push_back(mix(ticket, i) % kFakeVocab);
  for (const std::string& digest : adapters) {
    const int pages = static_cast<int>(digest.size());
    request.submit.adapters.push_back({digest});
    request.adapter_sizes.push_back({.tiles = 4 * pages - 1, .max_groups = pages});
  }
  return request;
}

std::vector<model::Token> expected_tokens(const Request& request, int long_rope_above) {
  uint64_t adapters = 0;
  for (const auto& choice : request.submit.adapters) {
    for (size_t page = 0; page < choice.digest.size(); ++page)
      adapters = mix(adapters, tile_of(choice.digest));
  }
  std::vector<model::Token> tokens = request.submit.tokens;
  for (int i = 0; i < request.submit.max_tokens; ++i) {
    const bool long_rope = long_rope_above > 0 && std::ssize(tokens) > long_rope_above;
    uint64_t state = 0;
    for (const model::Token token : tokens) state = mix(state, kv_of(token, adapters, long_rope));
    tokens.push_back(state % kFakeVocab);
    if (std::ranges::count(request.submit.sampling.stop_tokens, tokens.back()) > 0) break;
  }
  return {tokens.begin() + request.submit.prompt_length, tokens.end()};
}

FakeReplica::FakeReplica(const Capacity& capacity, int steps_in_flight)
    : capacity_(capacity),
      batcher_(capacity, {.steps_in_flight = steps_in_flight, .overdue = std::chrono::milliseconds(100)}),
      pool_(capacity.replica.pages) {}

void FakeReplica::add(const Request& request) {
  prompt_lengths_[request.ticket] = request.submit.prompt_length;
  batcher_.add(request, now);
  advance();
}

void FakeReplica::cancel(Ticket ticket) {
  batcher_.cancel(ticket);
  advance();
}

void FakeReplica::retire(const std::string& digest) {
  batcher_.retire(digest);
  advance();
}

void FakeReplica::advance() {
  Batcher::Actions actions = batcher_.advance(now);
  for (messages::Message& message : actions.to_worker) {
    if (const auto* step = std::get_if<messages::Step>(&message)) {
      steps.push_back(*step);
      queued_steps_.push_back(*step);
    } else if (const auto* place = std::get_if<messages::PlaceAdapter>(&message)) {
      // The copy runs on its own stream, so it may overwrite these pages before any queued step has run.
      for (const int page : place->pages) pool_.at(page).fill(0);
      queued_copies_.push_back(*place);
    } else if (const auto* prefetch = std::get_if<messages::PrefetchAdapter>(&message)) {
      prefetched.push_back(prefetch->digest);
    } else {
      EXPECT_EQ(residents_.erase(std::get<messages::EvictAdapter>(message).resident), 1U);
    }
  }
  most_in_flight = std::max(most_in_flight, queued_steps_.size());
  status = actions.report.status;
  if (on_report) return on_report(actions.report);
  for (const auto& [ticket, progress] : actions.report.progress) {
    Outcome& outcome = outcomes[ticket];
    int position = progress.position;
    for (const model::ScoredToken& token : progress.tokens) {
      const int generated = position++ - prompt_lengths_[ticket];
      EXPECT_TRUE(generated < 0 || generated == std::ssize(outcome.generated));
      (generated < 0 ? outcome.scored : outcome.generated).push_back(token.token);
    }
    outcome.finish = progress.finish;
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

messages::RunResult FakeReplica::compute(const messages::Run& run, const messages::Segment& segment) {
  uint64_t adapters = 0;
  for (const messages::SegmentAdapter& adapter : segment.adapters) {
    for (const int page : residents_.at(adapter.resident).pages) adapters = mix(adapters, pool_[page][0]);
  }
  Slot& slot = slots_.at(run.slot);
  std::vector<model::Token>& tokens = slot.opening.tokens;
  const auto cell = [&](int position) -> uint64_t& {
    return pool_.at(slot.pages.at(position / 16))[position % 16];
  };
  const int end = run.position + run.rows;
  for (int at = run.position; at < end; ++at)
    cell(at) = kv_of(tokens.at(at), adapters, slot.opening.long_rope);

  messages::RunResult result{.incarnation = run.incarnation};
  const int scored_end = end - static_cast<int>(run.samples);
  for (int at = scored_end - run.scored_rows; at < scored_end; ++at)
    result.tokens.push_back({tokens.at(at + 1)});
  if (run.samples) {
    uint64_t state = 0;
    for (int at = 0; at < end; ++at) state = mix(state, cell(at));
    EXPECT_EQ(std::ssize(tokens), end);
    tokens.push_back(state % kFakeVocab);
    result.tokens.push_back({tokens.back()});
  }
  return result;
}

int FakeReplica::rows_of_next_step() const {
  if (queued_steps_.empty()) return 0;
  int rows = 0;
  for (const messages::Run& run : queued_steps_.front().runs) rows += run.rows;
  return rows;
}

bool FakeReplica::end_step() {
  if (queued_steps_.empty()) return false;
  const messages::Step step = std::move(queued_steps_.front());
  queued_steps_.pop_front();
  for (const messages::SlotOpening& opening : step.openings) slots_[opening.slot] = {.opening = opening};
  for (const messages::PageChange& change : step.page_changes)
    slots_.at(change.slot).pages[change.index] = change.page;

  messages::StepResult result{.number = step.number};
  int rows = 0;
  int logit_rows = 0;
  size_t row_groups = 0;
  for (const messages::Segment& segment : step.segments) {
    for (int i = 0; i < segment.runs; ++i) {
      const messages::Run& run = step.runs.at(result.runs.size());
      result.runs.push_back(compute(run, segment));
      rows += run.rows;
      logit_rows += static_cast<int>(result.runs.back().tokens.size());
      for (const auto& adapter : segment.adapters)
        row_groups += run.rows * residents_.at(adapter.resident).pages.size();
    }
  }
  EXPECT_LE(rows, capacity_.replica.max_rows);
  EXPECT_LE(logit_rows, capacity_.replica.max_logit_rows);
  EXPECT_LE(static_cast<int>(row_groups), capacity_.replica.max_row_groups);
  now += std::chrono::milliseconds(10);
  batcher_.on_result(std::move(result));
  advance();
  return true;
}

bool FakeReplica::end_copy() {
  if (queued_copies_.empty()) return false;
  const messages::PlaceAdapter place = std::move(queued_copies_.front());
  queued_copies_.pop_front();
  const bool fails = unloadable.contains(place.digest);
  for (const int page : place.pages) pool_[page].fill(tile_of(place.digest));
  if (!fails) residents_[place.resident] = place;
  batcher_.on_placed({place.resident, fails ? "damaged" : ""});
  advance();
  return true;
}

void FakeReplica::run_until_idle() {
  while (end_copy() || end_step()) ASSERT_LT(steps.size(), 100000U);
}

}  // namespace lorafleet::scheduler
