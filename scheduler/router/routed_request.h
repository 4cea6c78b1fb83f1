// A request as the router follows it, from replica to replica.
#pragma once

#include <optional>

#include "messages/frame.h"
#include "scheduler/report.h"
#include "scheduler/router/crashes/suspicion.h"

namespace lorafleet::scheduler {

// Counts requests as they arrive.
enum class Serial : uint64_t {};

struct RoutedRequest {
  // It waits for a limited time, because none of the replicas that are there can take it.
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
  Time movable_until;    // Until then it may be moved to a replica that joins, even while it runs.

  // A suspect is placed only to run alone.
  bool runs_isolated() const { return replica && suspicion.suspect(); }
};

}  // namespace lorafleet::scheduler
