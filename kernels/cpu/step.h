// The slots, and what the operations need to know of each row of the running step.
#pragma once

#include <vector>

#include "kernels/backend.h"
#include "kernels/cpu/device/memory.h"

namespace lorafleet::kernels::cpu {

struct Slot {
  model::Token* tokens = nullptr;  // By position.
  int* page_tables = nullptr;      // [cache groups, BackendSetup::table_pages]
  int prompt_length = 0;
  bool long_rope = false;
  model::Sampling sampling;
};

struct RowPlace {
  const Slot* slot = nullptr;
  int position = 0;
  int sees_until = 0;
};

class Step {
 public:
  explicit Step(const BackendSetup& setup);

  // Applies the batch's slot changes. The batch must outlive the step's operations.
  void begin(const Batch& batch);

  const Batch& batch() const { return *batch_; }
  const Slot& slot(int index) const { return slots_[index]; }
  const RowPlace& place(int row) const { return places_[row]; }
  // rotary_dim / 2 cosines, then as many sines.
  float* rotation(int row, model::Rotation which = model::Rotation::kFirst) const {
    const int first = setup_.spec.rope.rotary_dim;
    return rotations_.data() + static_cast<size_t>(row) * (first + setup_.spec.second_rope.rotary_dim) +
           (which == model::Rotation::kSecond ? first : 0);
  }

  size_t scratch_bytes() const { return tokens_.bytes() + page_tables_.bytes() + rotations_.bytes(); }

 private:
  void open(const SlotOpening& opening);
  void place_row(int row, const RowPlace& place);

  const BackendSetup& setup_;
  int pages_per_slot_;
  MappedArray<model::Token> tokens_;
  MappedArray<int> page_tables_;
  MappedArray<float> rotations_;
  std::vector<Slot> slots_;
  std::vector<RowPlace> places_;
  const Batch* batch_ = nullptr;
};

}  // namespace lorafleet::kernels::cpu
