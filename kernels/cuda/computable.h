// What the CUDA back end cannot compute.
#pragma once

#include "kernels/backend.h"

namespace lorafleet::kernels::cuda {

// Throws InputError, naming the setting. It needs no GPU.
void check_computable(const BackendSetup& setup);

}  // namespace lorafleet::kernels::cuda
