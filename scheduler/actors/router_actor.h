// The actor around Router. It also passes gateways' adapter calls to the store.
#pragma once

#include <caf/typed_actor.hpp>

#include "messages/actor_system.h"
#include "messages/link/listener.h"
#include "scheduler/actors/store_actor.h"
#include "scheduler/router/router.h"

namespace lorafleet::scheduler {

// Whatever takes a replica's orders.
using OrderTaker = caf::typed_actor<caf::reacts_to<Order>>;

struct ReplicaUp {
  Capacity capacity;
  messages::ReplicaStatus status;
  OrderTaker batcher;
};

// Its `done` is called on the router's threads, once gateways have been sent the new NAME@VERSION.
struct Publish {
  Publication publication;
  std::function<void(const messages::CallReply& reply, const std::string& version)> done;
};

using UpAtom = caf::atom_constant<caf::atom("up")>;
using DownAtom = caf::atom_constant<caf::atom("down")>;
using DemandAtom = caf::atom_constant<caf::atom("demand")>;
using TickAtom = caf::atom_constant<caf::atom("tick")>;
using CollectAtom = caf::atom_constant<caf::atom("collect")>;

}  // namespace lorafleet::scheduler

CAF_ALLOW_UNSAFE_MESSAGE_TYPE(lorafleet::messages::Peer)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(lorafleet::messages::ClusterStatus)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(lorafleet::scheduler::Order)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(lorafleet::scheduler::Publish)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(lorafleet::scheduler::ReplicaUp)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(lorafleet::scheduler::Report)

namespace lorafleet::scheduler {

using RouterActor =
    caf::typed_actor<caf::reacts_to<UpAtom, messages::Epoch>,            // A gateway.
                     caf::reacts_to<messages::Peer, messages::Message>,  // From a gateway.
                     caf::reacts_to<messages::Epoch, ReplicaUp>, caf::reacts_to<messages::Epoch, Report>,
                     caf::reacts_to<DownAtom, messages::Peer>,  // Either.
                     caf::reacts_to<DemandAtom, int, int64_t>,  // Desired replicas, and the lines of jobs.
                     caf::reacts_to<Publish>, caf::reacts_to<TickAtom>, caf::reacts_to<CollectAtom>,
                     caf::replies_to<caf::get_atom>::with<messages::ClusterStatus>>;

// `listener` must outlive the actor. `pinned` is called on the actor's threads.
RouterActor spawn_router(caf::actor_system& system, std::unique_ptr<Router> router,
                         messages::Listener& listener, StoreActor store, IntakeActor intake,
                         AdapterRefs::Pinned pinned = {});

}  // namespace lorafleet::scheduler
