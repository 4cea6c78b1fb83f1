// Chunked prefill under three budgets: rows, logit rows, and rows × LoRA ranks.
#include "scheduler/batcher/step_builder.h"

#include <algorithm>

#include "scheduler/batcher/task.h"

namespace lorafleet::scheduler {

int Reservation::size() const {
  int pages = adapter_pages + static_cast<int>(state.size() + backup.size());
  for (const PageTable& table : tables) pages += static_cast<int>(table.pages.size());
  return pages;
}

int Admission::open_rows() const { return positions_wanted(request, unconfirmed) - scheduled; }

StepBuilder::StepBuilder(uint64_t number, const messages::Register& limits)
    : limits_(limits),
      step_{.number = number},
      rows_left_(limits.max_rows),
      logit_rows_left_(limits.max_logit_rows),
      row_groups_left_(limits.max_row_groups) {}

// A run that would end within an image ends before it. If it starts with that image, it takes all of it, or
// a lane with short turns would never get past it.
int StepBuilder::end_outside_images(const Admission& admission, int end, int most_end) const {
  for (const PageTable& table : admission.reservation.tables)
    most_end = std::min(most_end, table.end() * limits_.page_tokens);
  for (const messages::Image& image : admission.request.submit.images) {
    for (const model::ImageSpan& span : image.spans) {
      if (end <= std::max(span.position, admission.scheduled) || end >= span.end()) continue;
      if (span.position > admission.scheduled) return span.position;
      return span.end() <= most_end ? span.end() : admission.scheduled;
    }
  }
  return end;
}

messages::Run StepBuilder::fit_run(const Admission& admission, int most) const {
  const Request& request = admission.request;
  const int begin = admission.scheduled;
  const int groups = request.row_groups();
  int rows = std::min(admission.open_rows(), rows_left_);
  for (const Snapshot& snapshot : admission.reservation.snapshots) {
    if (snapshot.position > begin) rows = std::min(rows, snapshot.position - begin);
  }
  if (groups > 0) rows = std::min(rows, row_groups_left_ / groups);

  const HeadRows head = head_rows(request, admission.unconfirmed);
  const int first_logit = std::max(begin, head.first_scored);
  const int most_end = std::min(begin + rows, first_logit + logit_rows_left_);
  int end = begin + std::min(most_end - begin, most);
  if (limits_.two_way_images) end = end_outside_images(admission, end, most_end);
  const int drawn = std::max(0, end - head.first_drawn);
  return {.slot = admission.reservation.slot,
          .incarnation = admission.incarnation,
          .position = begin,
          .rows = end - begin,
          .scored_rows = std::max(0, end - first_logit) - drawn,
          .drawn_rows = drawn,
          .base_rows = std::clamp(request.submit.adapters_from - begin, 0, end - begin),
          .pooled_rows = request.pools() ? std::max(0, end - std::max(begin, request.first_pooled())) : 0,
          .pooling = request.submit.pooling,
          .classifies = request.submit.classifies};
}

int StepBuilder::add(Admission& admission, int most) {
  const messages::Run run = fit_run(admission, most);
  if (run.rows == 0) return 0;
  const Request& request = admission.request;
  send_changes(admission);
  admission.scheduled += run.rows;
  admission.unconfirmed += run.drawn_rows;
  admission.reservation.last_step = step_.number;
  spend(request, run.rows, run.scored_rows + run.drawn_rows);

  Entry& entry = entries_.emplace_back(Entry{.run = run, .ticket = request.ticket});
  for (size_t i = 0; i < admission.reservation.residents.size(); ++i) {
    entry.adapters.push_back({admission.reservation.residents[i], request.submit.adapters[i].strength});
  }
  return run.rows;
}

void StepBuilder::spend(const Request& request, int rows, int logit_rows) {
  rows_left_ -= rows;
  logit_rows_left_ -= logit_rows;
  row_groups_left_ -= rows * request.row_groups();
}

bool StepBuilder::only_decodes() const {
  return std::ranges::all_of(entries_,
                             [](const Entry& entry) { return entry.run.rows == entry.run.drawn_rows; });
}

int StepBuilder::room_for_draft(const Admission& admission) const {
  const Request& request = admission.request;
  const int tokens_left = request.submit.max_tokens - request.generated() - admission.unconfirmed;
  return std::min(
      {tokens_left, rows_left_, logit_rows_left_, row_groups_left_ / std::max(1, request.row_groups())});
}

void StepBuilder::add_draft(Admission& admission, std::vector<model::Token> draft) {
  messages::Run& run = std::ranges::find(entries_, admission.request.ticket, &Entry::ticket)->run;
  const auto rows = static_cast<int>(draft.size());
  run.rows += rows;
  run.drawn_rows += rows;
  run.draft = std::move(draft);
  spend(admission.request, rows, rows);
  Reservation& reservation = admission.reservation;
  send_pages(reservation);
  copy_pages(reservation.state, reservation.backup);
  reservation.backup_step = step_.number;
}

void StepBuilder::copy_pages(std::span<const int> from, std::span<const int> to) {
  for (size_t i = 0; i < from.size(); ++i) step_.page_copies.push_back({from[i], to[i]});
}

void StepBuilder::open_pages(const Admission& admission) {
  const Reservation& reservation = admission.reservation;
  const auto last_page_in = [&](const PageTable& table) {
    return table.pages[admission.pages_offered - table.first];
  };
  for (size_t i = 0; i < reservation.copied_pages.size(); ++i)
    step_.page_copies.push_back({reservation.copied_pages[i], reservation.state.empty()
                                                                  ? last_page_in(reservation.tables[i])
                                                                  : reservation.state[i]});
  const auto state_group = static_cast<int>(reservation.tables.size());
  for (int index = 0; index < std::ssize(reservation.state); ++index)
    step_.page_changes.push_back({reservation.slot, index, reservation.state[index], state_group});
}

void StepBuilder::send_changes(Admission& admission) {
  Reservation& reservation = admission.reservation;
  const messages::Submit& submit = admission.request.submit;
  if (!std::exchange(admission.opened, true)) {
    step_.openings.push_back({.slot = reservation.slot,
                              .tokens = submit.tokens,
                              .prompt_length = submit.prompt_length,
                              .long_rope = admission.long_rope,
                              .sampling = submit.sampling,
                              .constraint = admission.request.constraint,
                              .trace = submit.trace,
                              .encoding = admission.encoding});
    for (const messages::Image& image : submit.images)
      step_.openings.back().images.push_back({.spans = image.spans});
    open_pages(admission);
  } else if (admission.last_token_unsent) {
    step_.token_changes.push_back({reservation.slot, admission.request.length() - 1, submit.tokens.back()});
  }
  admission.last_token_unsent = false;
  if (std::exchange(admission.must_restore, false)) {
    copy_pages(reservation.backup, reservation.state);
    reservation.backup_step = step_.number;
  }
  for (const Snapshot& snapshot : reservation.snapshots) {
    if (snapshot.position == admission.scheduled) copy_pages(reservation.state, snapshot.pages);
  }
  send_pages(reservation);
}

void StepBuilder::send_pages(Reservation& reservation) {
  for (int group = 0; group < std::ssize(reservation.tables); ++group) {
    for (PageTable& table = reservation.tables[group]; table.sent < table.end(); ++table.sent)
      step_.page_changes.push_back(
          {reservation.slot, table.sent, table.pages[table.sent - table.first], group});
  }
}

StepBuilder::Built StepBuilder::build() && {
  std::ranges::stable_sort(entries_, [](const Entry& a, const Entry& b) {
    return std::ranges::lexicographical_compare(a.adapters, b.adapters, [](const auto& x, const auto& y) {
      return std::pair(x.resident, x.strength) < std::pair(y.resident, y.strength);
    });
  });
  Built built{.step = std::move(step_)};
  std::vector<messages::Segment>& segments = built.step.segments;
  for (Entry& entry : entries_) {
    if (segments.empty() || segments.back().adapters != entry.adapters) {
      segments.push_back({.adapters = std::move(entry.adapters)});
    }
    ++segments.back().runs;
    const auto draft_tokens = static_cast<int>(entry.run.draft.size());
    built.runs.push_back({entry.ticket, entry.run.position + entry.run.rows - draft_tokens, draft_tokens});
    built.step.runs.push_back(std::move(entry.run));
  }
  return built;
}

}  // namespace lorafleet::scheduler
