// Finds the other nodes of this worker's group through the scheduler, and connects to them.
#pragma once

#include "config/settings.h"
#include "kernels/backend.h"
#include "messages/link/connection.h"
#include "worker/group/sockets.h"

namespace lorafleet::worker {

struct Meeting {
  std::string address;              // This node's.
  std::vector<Descriptor> sockets;  // On node 0, to each of the others; on those, to node 0.
};

// Waits for as long as the scheduler or a node is missing. `setup` is that of any of this node's ranks.
// Throws InputError if the nodes' settings differ, or if they cannot reach each other.
Meeting meet(messages::ConnectionSetup scheduler, const config::RoleSettings& role,
             const config::WorkerSettings& settings, const kernels::BackendSetup& setup,
             config::Device device);

}  // namespace lorafleet::worker
