// The uplinks of a group's nodes. Node 0 passes the scheduler's orders on, and answers for all.
#pragma once

#include "worker/group/group.h"
#include "worker/uplink.h"

namespace lorafleet::worker {

// `group` must outlive the uplink.
std::unique_ptr<Uplink> dial_through(Group& group, const messages::ConnectionSetup& scheduler,
                                     messages::ConnectionEvents events);

}  // namespace lorafleet::worker
