// Expands runs into rows and logit rows, and gathers tokens back into runs.
#include "worker/engine/batch.h"

#include "base/error.h"

namespace lorafleet::worker {
namespace {

int logit_rows_of(const messages::Run& run) { return run.scored_rows + run.drawn_rows; }

void add_run(kernels::Batch& batch, const messages::Run& run) {
  using enum kernels::LogitUse;
  batch.runs.push_back({.slot = run.slot, .position = run.position, .rows = run.rows});
  if (!run.draft.empty()) batch.token_changes.push_back({run.slot, run.position + 1, run.draft});
  const kernels::LogitUse draws = run.draft.empty() ? kSample : kVerify;
  for (int i = run.rows - logit_rows_of(run); i < run.rows; ++i) {
    batch.logit_rows.push_back({.row = batch.rows + i,
                                .slot = run.slot,
                                .position = run.position + i,
                                .use = i >= run.rows - run.drawn_rows ? draws : kScore});
  }
  batch.rows += run.rows;
}

// The rows, and the logit rows, that have their segments.
struct Covered {
  int rows = 0;
  int logit_rows = 0;
};

void cover(kernels::Batch& batch, Covered& covered, int end,
           const std::vector<kernels::WeightedAdapter>& adapters) {
  const auto logit_end =
      static_cast<int>(std::ranges::lower_bound(batch.logit_rows, end, {}, &kernels::LogitRow::row) -
                       batch.logit_rows.begin());
  if (end > covered.rows) batch.segments.push_back({covered.rows, end - covered.rows, adapters});
  if (logit_end > covered.logit_rows)
    batch.logit_segments.push_back({covered.logit_rows, logit_end - covered.logit_rows, adapters});
  covered = {end, logit_end};
}

// A row counts only if the draft was right up to it. A later row that drew no token is left for the next step
// to fail on, so that the tokens before it reach the user.
void drop_void_draws(std::span<const model::Token> draft, std::vector<model::ScoredToken>& drawn) {
  size_t valid = 1;
  while (valid < drawn.size() && drawn[valid - 1].token == draft[valid - 1] &&
         drawn[valid].token != model::kNoToken)
    ++valid;
  drawn.resize(valid);
}

}  // namespace

kernels::Batch batch_of(const messages::Step& step, const Residents& residents) {
  kernels::Batch batch;
  for (const messages::SlotOpening& opening : step.openings) {
    batch.openings.push_back(
        {opening.slot, opening.tokens, opening.prompt_length, opening.long_rope, opening.sampling});
  }
  for (const messages::PageChange& change : step.page_changes) {
    batch.page_changes.push_back({change.slot, change.index, change.page, change.group});
  }
  for (const messages::TokenChange& change : step.token_changes)
    batch.token_changes.push_back({change.slot, change.position, {change.token}});
  for (const auto [from, to] : step.page_copies) batch.page_copies.push_back({from, to});
  for (const messages::Segment& segment : step.segments) {
    std::vector<kernels::WeightedAdapter> adapters;
    for (const messages::SegmentAdapter& adapter : segment.adapters) {
      const auto resident = residents.find(adapter.resident);
      invariant(resident != residents.end(), "a step names only adapters that lie in the pool");
      adapters.push_back({resident->second, adapter.strength});
    }
    Covered covered = {batch.rows, static_cast<int>(batch.logit_rows.size())};
    for (int i = 0; i < segment.runs; ++i) {
      const messages::Run& run = step.runs.at(batch.runs.size());
      const int first_row = batch.rows;
      add_run(batch, run);
      if (run.base_rows == 0) continue;
      cover(batch, covered, first_row, adapters);
      cover(batch, covered, first_row + run.base_rows, {});
    }
    cover(batch, covered, batch.rows, adapters);
  }
  invariant(batch.runs.size() == step.runs.size(), "segments cover a step's runs");
  return batch;
}

messages::StepResult result_of(const messages::Step& step, std::vector<model::ScoredToken> tokens) {
  messages::StepResult result{.number = step.number};
  auto next = std::make_move_iterator(tokens.begin());
  for (const messages::Run& run : step.runs) {
    const auto end = next + logit_rows_of(run);
    result.runs.push_back({.incarnation = run.incarnation, .tokens = {next, end}});
    if (!run.draft.empty()) drop_void_draws(run.draft, result.runs.back().tokens);
    next = end;
  }
  return result;
}

}  // namespace lorafleet::worker
