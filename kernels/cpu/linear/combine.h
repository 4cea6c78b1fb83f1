// The operation `combine`.
#pragma once

#include "kernels/cpu/context.h"
#include "kernels/cpu/lora/extras.h"

namespace lorafleet::kernels::cpu {

void combine_rows(Context& context, const Extras& extras, const CombineArgs& args);

}  // namespace lorafleet::kernels::cpu
