// The actor around Scaler: samples the router's status, and tells it how many replicas to ask for.
#pragma once

#include <atomic>
#include <functional>

#include "scheduler/actors/router_actor.h"
#include "scheduler/cluster/scaling.h"

namespace lorafleet::scheduler {

using ScalerActor = caf::typed_actor<caf::reacts_to<caf::tick_atom>>;

// `desired` gets each answer too, and must outlive the actor. `add_backlog` sets the lines of jobs and the
// training runs, on the actor's thread.
ScalerActor spawn_scaler(caf::actor_system& system, ScalingPolicy policy, RouterActor router,
                         std::function<void(messages::ClusterStatus&)> add_backlog,
                         std::atomic<int>& desired);

}  // namespace lorafleet::scheduler
