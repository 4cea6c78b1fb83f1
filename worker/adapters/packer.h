// Turns an adapter that has been read into what the back ends copy to their pools.
#pragma once

#include "worker/adapters/host_parts.h"
#include "worker/engine/devices.h"

namespace lorafleet::worker {

struct Packing {
  std::vector<std::shared_ptr<const kernels::PackedAdapter>> slices;  // One for each of this node's ranks.
  int tiles = 0;       // Of the replica's rank that has the most.
  uint64_t bytes = 0;  // Of `slices` and `host`.
  HostParts host;
};

// `base` is null with dummy weights. Throws InputError. Call it on the thread that places adapters.
Packing pack(RankDevices& shards, const model::Adapter& adapter, const model::Checkpoint* base);

}  // namespace lorafleet::worker
