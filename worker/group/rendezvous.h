// Finds the other nodes of this worker's group through the scheduler, and connects to them.
#pragma once

#include <memory>

#include "config/settings.h"
#include "kernels/backend.h"
#include "messages/link/connection.h"
#include "worker/group/channel.h"

namespace lorafleet::worker {

struct Meeting {
  std::string address;  // This node's.
  std::unique_ptr<Channel> channel;
};

// Waits for as long as the scheduler or a node is missing. `setup` is that of any of this node's ranks.
// Throws InputError if the nodes' settings differ, or if they cannot reach each other.
Meeting meet(messages::ConnectionSetup scheduler, const config::RoleSettings& role,
             const config::WorkerSettings& settings, const kernels::BackendSetup& setup,
             config::Device device);

}  // namespace lorafleet::worker
