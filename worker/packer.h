// Turns an adapter that has been read into what a back end copies to its pool.
#pragma once

#include "kernels/backend.h"

namespace lorafleet::worker {

struct Packing {
  std::shared_ptr<const kernels::PackedAdapter> adapter;
  int tiles = 0;
};

// `base` is null with dummy weights. Throws InputError. Call it on the thread that places adapters.
Packing pack(kernels::Backend& backend, const kernels::BackendSetup& setup, const model::Adapter& adapter,
             const model::Checkpoint* base);

}  // namespace lorafleet::worker
