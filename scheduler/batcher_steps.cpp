// Whose rows go into the next step.
#include <algorithm>

#include "scheduler/batcher.h"

namespace lorafleet::scheduler {
namespace {

// Of --max-step-rows, which is sized to keep the device busy, restrained lanes fill one part in so many...
constexpr int kShortStepPart = 16;
constexpr int kLeastShortStepRows = 16;
// ...and lines of jobs add one in so many to an interactive step, or a quarter of its rows.
constexpr int kJobRowsPart = 64;
constexpr int kLeastJobRows = 8;

}  // namespace

int Batcher::short_step_rows() const {
  return std::max(kLeastShortStepRows, capacity_.replica.max_rows / kShortStepPart);
}

bool Batcher::send_step(Time now) {
  lanes_.review(now);
  // Admission does not wait for a free place in the pipeline, so that adapters are copied while steps run.
  grow_leases(now);
  admit(now);
  std::ranges::move(pool_.take_orders(), std::back_inserter(to_worker_));
  if (std::ssize(in_flight_) >= policy_.steps_in_flight) return false;

  StepBuilder builder(status_.steps + 1, capacity_.replica);
  fill(builder);
  if (builder.empty()) return false;
  lanes_.on_step();
  status_.rows += builder.rows();
  StepBuilder::Built built = std::move(builder).build();
  status_.segments += built.step.segments.size();
  in_flight_.push_back({++status_.steps, std::move(built.runs)});
  to_worker_.emplace_back(std::move(built.step));
  return true;
}

// Decodes go before prompts, so that a long prompt never holds up a stream. A new request waits for the steps
// in flight, so those of restrained lanes are kept short, and they add no prompt to a step that has
// another's.
void Batcher::fill(StepBuilder& builder) {
  const int max_rows = capacity_.replica.max_rows;
  int restrained_streams = 0;
  int owed_rows = 0;
  bool jobs_restrained = false;
  for (const Lane* lane : lanes_.in_order()) {
    if (lane->restrained && !lane->background) restrained_streams += std::ssize(lane->running);
    if (lane->restrained && lane->background) jobs_restrained = true;
    owed_rows = std::max(owed_rows, lane->owed_rows);
  }

  add_rows(builder, Standing::kFree, Rows::kDecodes, max_rows);
  const int for_prompts = max_rows - builder.rows() - std::min(restrained_streams, max_rows / 2);
  int prompt_rows =
      add_rows(builder, Standing::kRestrained, Rows::kPrompts, std::min(owed_rows, for_prompts));
  prompt_rows += add_rows(builder, Standing::kFree, Rows::kPrompts, for_prompts - prompt_rows);
  add_rows(builder, Standing::kRestrained, Rows::kDecodes, max_rows);
  if (prompt_rows == 0) {
    const int most = std::max(short_step_rows() - builder.rows(), short_step_rows() / 2);
    prompt_rows = add_rows(builder, Standing::kRestrained, Rows::kPrompts, most);
  }

  int job_rows = max_rows;
  if (jobs_restrained && builder.empty()) {
    job_rows = in_flight_.empty() ? short_step_rows() : 0;  // The next place in the pipeline stays free.
  } else if (jobs_restrained) {
    job_rows = prompt_rows > 0 ? 0 : std::max({kLeastJobRows, max_rows / kJobRowsPart, builder.rows() / 4});
  }
  job_rows -= add_rows(builder, Standing::kBackground, Rows::kDecodes, job_rows);
  add_rows(builder, Standing::kBackground, Rows::kPrompts, job_rows);
}

// Returns how many it added.
int Batcher::add_rows(StepBuilder& builder, Standing standing, Rows kind, int most) {
  int added = 0;
  for (Lane* lane : lanes_.in_order()) {
    const Standing own = lane->background   ? Standing::kBackground
                         : lane->restrained ? Standing::kRestrained
                                            : Standing::kFree;
    if (own != standing) continue;
    const int before = added;
    for (auto& [place, admission] : lane->running) {
      if (added >= most || builder.full()) break;
      const bool in_this_step = admission.lease.last_step > status_.steps;
      if (!in_this_step && (admission.open_rows() == 1) == (kind == Rows::kDecodes) && can_run(admission))
        added += builder.add(admission, most - added);
    }
    lane->served += (added - before) / lane->share;
    if (kind == Rows::kPrompts) lane->prompt_rows -= added - before;
  }
  return added;
}

bool Batcher::can_run(const Admission& admission) const {
  return admission.open_rows() > 0 && !outgrew_short_rope(admission) && has_pages(admission) &&
         std::ranges::all_of(admission.lease.residents, [this](auto id) { return pool_.placed(id); });
}

bool Batcher::has_pages(const Admission& admission) const {
  return admission.scheduled + admission.open_rows() <=
         std::ssize(admission.lease.pages) * capacity_.replica.page_tokens;
}

// LongRoPE rotates all of a sequence by other frequencies once it passes a length, so its KV must be redone.
bool Batcher::outgrew_short_rope(const Admission& admission) const {
  return !admission.long_rope &&
         capacity_.needs_long_rope(admission.request.length() + admission.unconfirmed);
}

}  // namespace lorafleet::scheduler
