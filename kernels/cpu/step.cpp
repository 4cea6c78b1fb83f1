// Checks a batch against the limits, and applies it to the slots.
#include "kernels/cpu/step.h"

#include <algorithm>
#include <cmath>

#include "config/error.h"
#include "kernels/cpu/handles.h"

namespace lorafleet::kernels::cpu {

Step::Step(const BackendSetup& setup)
    : setup_(setup),
      pages_per_slot_(ceil_div(setup.limits.max_model_len, setup.pages.page_tokens)),
      tokens_(static_cast<size_t>(setup.limits.max_slots) * setup.limits.max_model_len),
      page_tables_(static_cast<size_t>(setup.limits.max_slots) * pages_per_slot_),
      rotations_(static_cast<size_t>(setup.limits.max_rows) * setup.spec.rope.rotary_dim),
      slots_(setup.limits.max_slots),
      places_(setup.limits.max_rows) {
  for (size_t index = 0; index < slots_.size(); ++index) {
    slots_[index].tokens = &tokens_[index * setup.limits.max_model_len];
    slots_[index].page_table = &page_tables_[index * pages_per_slot_];
  }
}

void Step::begin(const Batch& batch, int pool_pages) {
  const StepLimits& limits = setup_.limits;
  invariant(batch.rows <= limits.max_rows, "a step has at most max_rows rows");
  invariant(std::ssize(batch.logit_rows) <= limits.max_logit_rows,
            "a step has at most max_logit_rows of those");
  batch_ = &batch;
  for (const SlotOpening& opening : batch.openings) open(opening);
  for (const PageChange& change : batch.page_changes) {
    invariant(change.index >= 0 && change.index < pages_per_slot_,
              "a page's index lies within max_model_len");
    invariant(change.page >= 0 && change.page < pool_pages, "a slot's page lies in the pool");
    checked_slot(change.slot).page_table[change.index] = change.page;
  }
  int row = 0;
  for (const Run& run : batch.runs) {
    invariant(run.position >= 0 && run.position + run.rows <= limits.max_model_len,
              "a run lies within its slot");
    invariant(row + run.rows <= batch.rows, "the runs have no more rows than the step");
    for (int i = 0; i < run.rows; ++i) place_row(row++, checked_slot(run.slot), run.position + i);
  }
  invariant(row == batch.rows, "the runs cover the step's rows");
  for (const LogitRow& logit_row : batch.logit_rows) {
    invariant(logit_row.position + 1 < limits.max_model_len, "a slot has room for its next token");
  }
}

Slot& Step::checked_slot(int index) {
  invariant(index >= 0 && index < std::ssize(slots_), "a slot's number is below max_slots");
  return slots_[index];
}

void Step::open(const SlotOpening& opening) {
  invariant(std::ssize(opening.tokens) <= setup_.limits.max_model_len, "a slot's tokens fit max_model_len");
  Slot& slot = checked_slot(opening.slot);
  std::ranges::copy(opening.tokens, slot.tokens);
  slot.prompt_length = opening.prompt_length;
  slot.long_rope = opening.long_rope;
  slot.sampling = opening.sampling;
}

void Step::place_row(int row, const Slot& slot, int position) {
  places_[row] = {&slot, position};
  const model::Rope& rope = setup_.spec.rope;
  const std::vector<float>& frequencies = slot.long_rope ? rope.long_frequencies : rope.frequencies;
  const int pairs = rope.rotary_dim / 2;
  float* cosines = rotations_.data() + static_cast<size_t>(row) * rope.rotary_dim;
  for (int pair = 0; pair < pairs; ++pair) {
    // Rounded to float32, as transformers rounds it.
    const float angle = static_cast<float>(position) * frequencies[pair];
    cosines[pair] = rope.factor * std::cos(angle);
    cosines[pairs + pair] = rope.factor * std::sin(angle);
  }
}

}  // namespace lorafleet::kernels::cpu
