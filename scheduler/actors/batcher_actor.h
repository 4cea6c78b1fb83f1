// The actor around one replica's Batcher. It lives as long as that replica's epoch.
#pragma once

#include "scheduler/actors/router_actor.h"
#include "scheduler/actors/training_actor.h"
#include "scheduler/batcher/batcher.h"
#include "scheduler/metrics/metrics.h"

namespace lorafleet::scheduler {

using BatcherActor = OrderTaker::extend<caf::reacts_to<messages::Message>>;  // From the worker.

// Also announces the replica to the router and to training. `listener` and `metrics` must outlive the actor.
BatcherActor spawn_batcher(caf::actor_system& system, messages::Epoch replica, const Capacity& capacity,
                           BatcherPolicy policy, messages::Listener& listener, const RouterActor& router,
                           const TrainingActor& training, Metrics& metrics);

}  // namespace lorafleet::scheduler
