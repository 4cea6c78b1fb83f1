// Applies a batch to the slots.
#include "kernels/cpu/step.h"
#include "kernels/rotation.h"

#include <algorithm>

namespace lorafleet::kernels::cpu {

Step::Step(const BackendSetup& setup)
    : setup_(setup),
      pages_per_slot_(setup.pages.cache_groups * setup.table_pages()),
      tokens_(static_cast<size_t>(setup.limits.max_slots) * setup.limits.max_model_len),
      page_tables_(static_cast<size_t>(setup.limits.max_slots) * pages_per_slot_),
      rotations_(static_cast<size_t>(setup.limits.max_rows) *
                 (setup.spec.rope.rotary_dim + setup.spec.second_rope.rotary_dim)),
      slots_(setup.limits.max_slots),
      places_(setup.limits.max_rows) {
  for (size_t index = 0; index < slots_.size(); ++index) {
    slots_[index].tokens = &tokens_[index * setup.limits.max_model_len];
    slots_[index].page_tables = &page_tables_[index * pages_per_slot_];
  }
}

void Step::begin(const Batch& batch) {
  batch_ = &batch;
  for (const SlotOpening& opening : batch.openings) open(opening);
  for (const TokenChange& change : batch.token_changes)
    std::ranges::copy(change.tokens, slots_[change.slot].tokens + change.position);
  for (const PageChange& change : batch.page_changes)
    slots_[change.slot].page_tables[change.group * setup_.table_pages() + change.index] = change.page;
  int row = 0;
  for (const Run& run : batch.runs) {
    for (int i = 0; i < run.rows; ++i)
      place_row(row++, {&slots_[run.slot], run.position + i, run.sees_until});
  }
}

void Step::open(const SlotOpening& opening) {
  Slot& slot = slots_[opening.slot];
  std::ranges::copy(opening.tokens, slot.tokens);
  slot.prompt_length = opening.prompt_length;
  slot.long_rope = opening.long_rope;
  slot.sampling = opening.sampling;
}

void Step::place_row(int row, const RowPlace& place) {
  places_[row] = place;
  const Coordinates* coordinates = batch_->coordinates.empty() ? nullptr : &batch_->coordinates[row];
  for (const model::Rotation which : {model::Rotation::kFirst, model::Rotation::kSecond})
    write_rotation(setup_.spec.rope_of(which), place.slot->long_rope, place.position, rotation(row, which),
                   coordinates);
}

}  // namespace lorafleet::kernels::cpu
