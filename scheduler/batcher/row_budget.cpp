// Shares a step's rows between decodes and prompts, and between free, throttled and background lanes.
#include "scheduler/batcher/row_budget.h"

#include <algorithm>

namespace lorafleet::scheduler {
namespace {

// --max-step-rows is sized to keep the device busy. A short step has 1/kShortStepPart of that.
constexpr int kShortStepPart = 16;
constexpr int kLeastShortStepRows = 16;
// Lines of jobs add to an interactive step at most 1/kJobRowsPart of --max-step-rows, or a quarter of its
// rows.
constexpr int kJobRowsPart = 64;
constexpr int kLeastJobRows = 8;

enum class LaneKind : uint8_t { kFree, kThrottled, kBackground };
enum class RowKind : uint8_t { kDecodes, kPrompts };

// Returns how many it added.
int add_rows(StepBuilder& builder, Admitter& admitter, LaneKind lane_kind, RowKind kind, int most) {
  int added = 0;
  for (Lane* lane : admitter.lanes().in_order()) {
    const LaneKind own = lane->background  ? LaneKind::kBackground
                         : lane->throttled ? LaneKind::kThrottled
                                           : LaneKind::kFree;
    if (own != lane_kind) continue;
    const int before = added;
    for (auto& [place, admission] : lane->running) {
      if (added >= most || builder.full()) break;
      const bool in_this_step = admission.reservation.last_step == builder.number();
      if (in_this_step || (admission.open_rows() == 1) != (kind == RowKind::kDecodes)) continue;
      if (const int runnable = admitter.runnable_rows(admission); runnable > 0)
        added += builder.add(admission, std::min(runnable, most - added));
    }
    lane->served += (added - before) / lane->share;
    if (kind == RowKind::kPrompts) lane->prompt_rows -= added - before;
  }
  return added;
}

}  // namespace

int short_step_rows(int max_rows) { return std::max(kLeastShortStepRows, max_rows / kShortStepPart); }

// Decodes go before prompts, so that a long prompt never holds up a stream. A new request waits for the steps
// in flight, so those of throttled lanes are kept short, and they add no prompt to a step that has
// another's.
void fill_step(StepBuilder& builder, Admitter& admitter, bool other_step_in_flight) {
  const int max_rows = admitter.capacity().replica.max_rows;
  const int short_rows = short_step_rows(max_rows);
  int throttled_streams = 0;
  int owed_rows = 0;
  bool jobs_throttled = false;
  for (const Lane* lane : admitter.lanes().in_order()) {
    if (lane->throttled && !lane->background) throttled_streams += std::ssize(lane->running);
    if (lane->throttled && lane->background) jobs_throttled = true;
    owed_rows = std::max(owed_rows, lane->owed_rows);
  }

  add_rows(builder, admitter, LaneKind::kFree, RowKind::kDecodes, max_rows);
  const int for_prompts = max_rows - builder.rows() - std::min(throttled_streams, max_rows / 2);
  int prompt_rows =
      add_rows(builder, admitter, LaneKind::kThrottled, RowKind::kPrompts, std::min(owed_rows, for_prompts));
  prompt_rows += add_rows(builder, admitter, LaneKind::kFree, RowKind::kPrompts, for_prompts - prompt_rows);
  add_rows(builder, admitter, LaneKind::kThrottled, RowKind::kDecodes, max_rows);
  if (prompt_rows == 0) {
    const int most = std::max(short_rows - builder.rows(), short_rows / 2);
    prompt_rows = add_rows(builder, admitter, LaneKind::kThrottled, RowKind::kPrompts, most);
  }

  int job_rows = max_rows;
  if (jobs_throttled && builder.empty()) {
    job_rows = other_step_in_flight ? 0 : short_rows;  // The next place in the pipeline stays free.
  } else if (jobs_throttled) {
    job_rows = prompt_rows > 0 ? 0 : std::max({kLeastJobRows, max_rows / kJobRowsPart, builder.rows() / 4});
  }
  job_rows -= add_rows(builder, admitter, LaneKind::kBackground, RowKind::kDecodes, job_rows);
  add_rows(builder, admitter, LaneKind::kBackground, RowKind::kPrompts, job_rows);
}

}  // namespace lorafleet::scheduler
