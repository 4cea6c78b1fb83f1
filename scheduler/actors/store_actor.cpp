// Passes calls to the store, and chunks of content to workers.
#include "scheduler/actors/store_actor.h"

#include <caf/actor_system.hpp>
#include <caf/typed_event_based_actor.hpp>

namespace lorafleet::scheduler {

StoreActor spawn_store(caf::actor_system& system, Store& store) {
  return system.spawn<caf::detached>([&store]() -> StoreActor::behavior_type {
    return {
        [&store](const messages::AddAdapter& call) { return store.add(call); },
        [&store](const messages::RemoveAdapter& call) { return store.remove(call); },
        [&store](caf::delete_atom, const std::string& digest) { store.collect(digest); },
    };
  });
}

ContentActor spawn_content(caf::actor_system& system, const ContentFolder& content,
                           messages::Listener& listener) {
  return system.spawn<caf::detached>([&content, &listener]() -> ContentActor::behavior_type {
    return {[&content, &listener](messages::Epoch worker, const messages::FetchChunk& fetch) {
      listener.send(worker, content.read_chunk(fetch));
    }};
  });
}

}  // namespace lorafleet::scheduler
