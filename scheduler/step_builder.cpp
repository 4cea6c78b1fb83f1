// Chunked prefill under three budgets: rows, logit rows, and rows × LoRA ranks.
#include "scheduler/step_builder.h"

#include <algorithm>

namespace lorafleet::scheduler {

int Admission::open_rows() const {
  // A request that only scores its prompt has no use for the last row.
  if (request.submit.max_tokens == 0) return request.length() - 1 - scheduled;
  if (request.generated() + unconfirmed >= request.submit.max_tokens) return 0;
  return request.length() + unconfirmed - scheduled;
}

StepBuilder::StepBuilder(uint64_t number, const messages::Register& limits)
    : limits_(limits),
      step_{.number = number},
      rows_left_(limits.max_rows),
      logit_rows_left_(limits.max_logit_rows),
      row_groups_left_(limits.max_row_groups) {}

messages::Run StepBuilder::fit_run(const Admission& admission, int most) const {
  const Request& request = admission.request;
  const int begin = admission.scheduled;
  const int groups = request.row_groups();
  int rows = std::min({admission.open_rows(), rows_left_, most});
  if (groups > 0) rows = std::min(rows, row_groups_left_ / groups);

  // From `first_logit` on every row goes through the head, and only the one at `last` can draw.
  const int last = request.length() + admission.unconfirmed - 1;
  const int first_logit = std::max(begin, request.scoring() ? request.submit.score_from - 1 : last);
  const int end = std::min(begin + rows, first_logit + logit_rows_left_);
  const bool samples = end > last;
  return {.slot = admission.lease.slot,
          .incarnation = admission.incarnation,
          .position = begin,
          .rows = end - begin,
          .scored_rows = std::max(0, end - first_logit) - static_cast<int>(samples),
          .samples = samples};
}

int StepBuilder::add(Admission& admission, int most) {
  const messages::Run run = fit_run(admission, most);
  if (run.rows == 0) return 0;
  const Request& request = admission.request;
  send_changes(admission);
  admission.scheduled += run.rows;
  admission.unconfirmed += static_cast<int>(run.samples);
  admission.lease.last_step = step_.number;
  rows_left_ -= run.rows;
  logit_rows_left_ -= run.scored_rows + static_cast<int>(run.samples);
  row_groups_left_ -= run.rows * request.row_groups();

  Entry& entry = entries_.emplace_back(Entry{.run = run, .ticket = request.ticket});
  for (size_t i = 0; i < admission.lease.residents.size(); ++i) {
    entry.adapters.push_back({admission.lease.residents[i], request.submit.adapters[i].strength});
  }
  return run.rows;
}

void StepBuilder::send_changes(Admission& admission) {
  const Lease& lease = admission.lease;
  const messages::Submit& submit = admission.request.submit;
  if (lease.last_step == 0) {
    step_.openings.push_back({.slot = lease.slot,
                              .tokens = submit.tokens,
                              .prompt_length = submit.prompt_length,
                              .long_rope = admission.long_rope,
                              .sampling = submit.sampling,
                              .constraint = admission.request.constraint,
                              .trace = submit.trace});
  }
  for (int& index = admission.pages_sent; index < std::ssize(lease.pages); ++index) {
    step_.page_changes.push_back({.slot = lease.slot, .index = index, .page = lease.pages[index]});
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
    built.step.runs.push_back(entry.run);
    built.runs.push_back({entry.ticket, entry.run.position + entry.run.rows});
  }
  return built;
}

}  // namespace lorafleet::scheduler
