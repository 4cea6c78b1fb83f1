// Chooses where a request's state is kept for later requests. Unlike keys and values, the state of delta nets
// serves only at the very position at which it was copied.
#pragma once

#include "scheduler/batcher/step_builder.h"
#include "scheduler/capacity.h"
#include "scheduler/memory/pool.h"

namespace lorafleet::scheduler {

// For a request that was just admitted, and whose keys and values were cached for `kv_end` pages. It takes
// only pages that leave the pool `spare_pages` of room.
void plan_snapshots(Admission& admission, int kv_end, const Capacity& capacity, Pool& pool, int spare_pages);

// Gives the prefix cache those that have been copied, now that the request has computed `positions`.
void publish_snapshots(Admission& admission, int positions, const Capacity& capacity, Pool& pool);

}  // namespace lorafleet::scheduler
