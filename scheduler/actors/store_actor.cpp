// Passes calls to the store and its intake, and content to workers and gateways.
#include "scheduler/actors/store_actor.h"

#include <caf/actor_system.hpp>
#include <caf/typed_event_based_actor.hpp>
#include <ctime>

#include "scheduler/jobs/service.h"
#include "scheduler/storage/refusal.h"

namespace lorafleet::scheduler {
namespace {

using messages::Epoch;
using messages::Message;

template <class Outcome, class Part>
Outcome answer(Part& part, Epoch gateway, const Message& message) {
  return std::visit(
      [&]<class Call>(const Call& call) -> Outcome {
        if constexpr (Answers<Part, Call>) return part.answer(gateway, call);
        fail_invariant("a call goes to the part that answers it", __FILE__, __LINE__);
      },
      message);
}

messages::CallReply restore_records(const StoreOutcome& restored, UsageService& usage, JobService& jobs) try {
  const std::filesystem::path& folder = restored.records->path();
  if (exists(folder / kUsageFile)) usage.restore(folder / kUsageFile);
  if (exists(folder / kJobsFile)) jobs.restore(folder);
  return restored.reply;
} catch (const std::exception& error) {
  return refusal(restored.reply.call,
                 "the adapters are restored, but not all usage and jobs; restore again once this is mended",
                 error);
}

}  // namespace

StoreActor spawn_store(caf::actor_system& system, Store& store, JobService& jobs) {
  return system.spawn<caf::detached>([&store, &jobs]() -> StoreActor::behavior_type {
    return {
        [&store](Epoch gateway, const Message& call) { return answer<StoreOutcome>(store, gateway, call); },
        [&store](const Prepared& prepared) { return store.commit(prepared); },
        [&store](const StoreOrder& order) { return store.obey(order); },
        [&store, &jobs](const StoreOutcome& restored) {
          return StoreOutcome{.reply = restore_records(restored, store.usage(), jobs)};
        },
        [&store](const Abandon& ended) { store.abandon(ended.gateway, ended.transfer); },
        [&store](caf::delete_atom, const std::string& digest) { store.collect(digest); },
    };
  });
}

IntakeActor spawn_intake(caf::actor_system& system, Intake& intake) {
  return system.spawn<caf::detached>([&intake]() -> IntakeActor::behavior_type {
    return {
        [&intake](Epoch gateway, const Message& call) {
          return answer<IntakeOutcome>(intake, gateway, call);
        },
        [&intake](const Publication& publication) { return intake.prepare(publication); },
        [&intake](const Abandon& ended) { intake.abandon(ended.gateway, ended.transfer); },
    };
  });
}

ContentActor spawn_content(caf::actor_system& system, const ContentFolder& content,
                           messages::Listener& listener) {
  return system.spawn<caf::detached>([&content, &listener]() -> ContentActor::behavior_type {
    return {[&content, &listener](Epoch peer, const Message& call) {
      if (const auto* fetch = std::get_if<messages::FetchChunk>(&call)) {
        listener.send(peer, content.read_chunk(*fetch));
      } else {
        listener.send(peer, content.read_file(std::get<messages::ReadFile>(call)));
      }
    }};
  });
}

UsageActor spawn_usage(caf::actor_system& system, UsageService& usage, messages::Listener& listener) {
  return system.spawn<caf::detached>([&usage, &listener]() -> UsageActor::behavior_type {
    return {[&usage, &listener](Epoch gateway, const Message& call) {
      listener.send(gateway, usage.answer(std::get<messages::ServiceCall>(call), std::time(nullptr)));
    }};
  });
}

}  // namespace lorafleet::scheduler
