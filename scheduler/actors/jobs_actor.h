// The actor around JobService. It blocks on the disk, so it has a thread of its own.
#pragma once

#include <caf/typed_actor.hpp>

#include "messages/actor_system.h"
#include "messages/link/listener.h"

namespace lorafleet::scheduler {

class JobService;

using TidyAtom = caf::atom_constant<caf::atom("tidy")>;

using JobsActor = caf::typed_actor<caf::reacts_to<messages::Epoch, messages::Message>,  // A ServiceCall.
                                   caf::reacts_to<caf::delete_atom, messages::Epoch>,   // A gateway has left.
                                   caf::reacts_to<TidyAtom>>;

// Both must outlive the actor.
JobsActor spawn_jobs(caf::actor_system& system, JobService& service, messages::Listener& listener);

}  // namespace lorafleet::scheduler
