// The operation `combine`.
#pragma once

#include "kernels/cuda/step_view.h"

namespace lorafleet::kernels::cuda {

void combine_rows(const StepView& step, const CombineArgs& args);

}  // namespace lorafleet::kernels::cuda
