// A request as the router follows it, from replica to replica.
#pragma once

#include <optional>

#include "messages/message.h"
#include "scheduler/report.h"
#include "scheduler/suspicion.h"

namespace lorafleet::scheduler {

// Counts requests as they arrive.
enum class Serial : uint64_t {};

struct Tracked {
  // No replica that is there can take it.
  struct Stranding {
    Time until;
    std::string reason;
  };

  Serial serial = {};
  Request request;  // It counts as resumed once it has run anywhere.
  messages::Epoch gateway = {};
  std::optional<Time> deadline;
  std::optional<Stranding> stranding;
  Suspicion suspicion;

  // Of its stay on a replica.
  std::optional<messages::Epoch> replica;
  Stage stage = Stage::kWaiting;
  bool touched = false;  // The worker has been sent some part of it.
  Time movable_until;    // Even while it runs, to a replica that joins.
};

}  // namespace lorafleet::scheduler
