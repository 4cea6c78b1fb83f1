// What a batcher tells the router.
#pragma once

#include <string>
#include <vector>

#include "messages/requests.h"
#include "scheduler/request.h"

namespace lorafleet::scheduler {

enum class Stage : uint8_t { kWaiting, kRunning };

struct StageChange {
  Ticket ticket = {};
  Stage stage = Stage::kWaiting;
};

struct TicketProgress {
  Ticket ticket = {};
  messages::Progress progress;
};

struct TicketFailure {
  Ticket ticket = {};
  messages::Failure failure;
};

// To be read in this order.
struct Report {
  std::vector<StageChange> stages;
  std::vector<TicketProgress> progress;
  std::vector<TicketFailure> failures;
  messages::ReplicaStatus status;
};

}  // namespace lorafleet::scheduler
