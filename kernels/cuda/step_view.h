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
  const PagePool* pool = nullptr;
  int bucket = 0;
  int logit_rows = 0;
  StepExtras extras;
  StepExtras logit_extras;
};

}  // namespace lorafleet::kernels::cuda
