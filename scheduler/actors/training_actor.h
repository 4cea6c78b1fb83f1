// The actor around TrainingService. It blocks on the disk, so it has a thread of its own.
#pragma once

#include "scheduler/actors/router_actor.h"
#include "scheduler/training/service.h"

CAF_ALLOW_UNSAFE_MESSAGE_TYPE(lorafleet::scheduler::TrainingEvent)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(lorafleet::scheduler::ReplicaJoined)

namespace lorafleet::scheduler {

using TrainingActor =
    caf::typed_actor<caf::reacts_to<TrainingEvent>, caf::reacts_to<ReplicaJoined, OrderTaker>>;

// `service` and `listener` must outlive the actor.
TrainingActor spawn_training(caf::actor_system& system, TrainingService& service,
                             messages::Listener& listener, RouterActor router);

}  // namespace lorafleet::scheduler
