// The actors around the store. They block on the disk, so each has a thread of its own.
#pragma once

#include <caf/typed_actor.hpp>

#include "messages/actor_system.h"
#include "messages/listener.h"
#include "scheduler/store/store.h"

CAF_ALLOW_UNSAFE_MESSAGE_TYPE(lorafleet::messages::AddAdapter)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(lorafleet::messages::RemoveAdapter)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(lorafleet::messages::FetchChunk)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(lorafleet::scheduler::StoreOutcome)

namespace lorafleet::scheduler {

using StoreActor = caf::typed_actor<caf::replies_to<messages::AddAdapter>::with<StoreOutcome>,
                                    caf::replies_to<messages::RemoveAdapter>::with<StoreOutcome>,
                                    caf::reacts_to<caf::delete_atom, std::string>>;  // A digest.

// Apart from the store's actor, so that a download never holds up a worker.
using ContentActor = caf::typed_actor<caf::reacts_to<messages::Epoch, messages::FetchChunk>>;

// The referenced objects must outlive the actors.
StoreActor spawn_store(caf::actor_system& system, Store& store);
ContentActor spawn_content(caf::actor_system& system, const ContentFolder& content,
                           messages::Listener& listener);

}  // namespace lorafleet::scheduler
