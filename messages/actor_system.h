// How the scheduler and the worker set up CAF, and the link's types as CAF messages.
#pragma once

#include <caf/actor_system_config.hpp>
#include <caf/allowed_unsafe_message_type.hpp>

#include "messages/frame.h"

// "Unsafe" means that CAF cannot serialize them. It never has to: links carry all that leaves a process.
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(lorafleet::messages::Message)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(lorafleet::messages::Epoch)

namespace lorafleet::messages {

struct ActorSystemConfig : caf::actor_system_config {
  explicit ActorSystemConfig(int threads) {
    // Work stealing polls, and burns half a core at a few hundred messages a second.
    set("scheduler.policy", caf::atom("sharing"));
    set("scheduler.max-threads", threads);
  }
};

}  // namespace lorafleet::messages
