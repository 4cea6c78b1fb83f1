// What every operation of a step needs.
#pragma once

#include "kernels/cuda/epilogue.h"
#include "kernels/cuda/page_pool.h"
#include "kernels/cuda/variants.h"

namespace lorafleet::kernels::cuda {

struct StepView {
  Queue queue;
  SlotsView slots;
  RopeView rope;
  const PagePool* pool = nullptr;
  int bucket = 0;
  int logit_rows = 0;
  StepVariants variants;
  StepVariants logit_variants;
};

}  // namespace lorafleet::kernels::cuda
