// What every back end requires of its caller. A failure is a broken invariant, since all this indexes memory.
#pragma once

#include "kernels/backend.h"

namespace lorafleet::kernels {

void check_batch(const BackendSetup& setup, const Batch& batch, int pool_pages);
void check_placement(const BackendSetup& setup, const model::AdapterLayout& layout,
                     const ResidentExtras& extras, std::span<const int> pages, int pool_pages);

}  // namespace lorafleet::kernels
