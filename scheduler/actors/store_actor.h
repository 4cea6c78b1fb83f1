// The actors around the store. They block on the disk, so each has a thread of its own.
#pragma once

#include <caf/typed_actor.hpp>

#include "messages/actor_system.h"
#include "messages/link/listener.h"
#include "scheduler/store/store.h"

namespace lorafleet::scheduler {

class JobService;

// One transfer of a gateway, or all of them.
struct Abandon {
  messages::Epoch gateway = {};
  std::optional<messages::CallId> transfer;
};

}  // namespace lorafleet::scheduler

CAF_ALLOW_UNSAFE_MESSAGE_TYPE(lorafleet::scheduler::Abandon)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(lorafleet::scheduler::IntakeOutcome)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(lorafleet::scheduler::Prepared)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(lorafleet::scheduler::Publication)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(lorafleet::scheduler::StoreOrder)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(lorafleet::scheduler::StoreOutcome)

namespace lorafleet::scheduler {

// Whether a gateway's message is a call for that part: Store or Intake.
template <class Part, class Call>
concept Answers = requires(Part& part, const Call& call) { part.answer(messages::Epoch{}, call); };

using StoreActor =
    caf::typed_actor<caf::replies_to<messages::Epoch, messages::Message>::with<StoreOutcome>,
                     caf::replies_to<Prepared>::with<StoreOutcome>,
                     caf::replies_to<StoreOrder>::with<StoreOutcome>,
                     caf::replies_to<StoreOutcome>::with<StoreOutcome>,  // Restores its `records`.
                     caf::reacts_to<Abandon>, caf::reacts_to<caf::delete_atom, std::string>>;  // A digest.

// Apart from the store's actor, so that a rollback never waits for a download or a large upload.
using IntakeActor =
    caf::typed_actor<caf::replies_to<messages::Epoch, messages::Message>::with<IntakeOutcome>,
                     caf::replies_to<Publication>::with<IntakeOutcome>, caf::reacts_to<Abandon>>;

// Answers a FetchChunk or a ReadFile. Apart from both, so that no request waits for a change to the catalog.
using ContentActor = caf::typed_actor<caf::reacts_to<messages::Epoch, messages::Message>>;

// Answers a ServiceCall about usage.
using UsageActor = caf::typed_actor<caf::reacts_to<messages::Epoch, messages::Message>>;

// The referenced objects must outlive the actors.
StoreActor spawn_store(caf::actor_system& system, Store& store, JobService& jobs);
IntakeActor spawn_intake(caf::actor_system& system, Intake& intake);
ContentActor spawn_content(caf::actor_system& system, const ContentFolder& content,
                           messages::Listener& listener);
UsageActor spawn_usage(caf::actor_system& system, UsageService& usage, messages::Listener& listener);

}  // namespace lorafleet::scheduler
