// What every operation of a step needs.
#pragma once

#include "kernels/cuda/linear/epilogue.h"
#include "kernels/cuda/lora/extras.h"
#include "kernels/cuda/page_pool.h"

namespace lorafleet::kernels::cuda {

struct StepView {
  Queue queue;
  SlotsView slots;
  RopeView rope;
  RopeView second_rope;
  const PagePool* pool = nullptr;
  int bucket = 0;
  int logit_rows = 0;
  StepExtras extras;
  StepExtras logit_extras;

  RopeView rope_of(model::Rotation rotation) const {
    if (rotation == model::Rotation::kNone) return {};
    return rotation == model::Rotation::kFirst ? rope : second_rope;
  }
};

}  // namespace lorafleet::kernels::cuda
