// What a batcher tells the router.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "messages/requests.gen.h"
#include "scheduler/request.h"

namespace lorafleet::scheduler {

enum class Stage : uint8_t { kWaiting, kRunning };

struct StageChange {
  Ticket ticket = {};
  Stage stage = Stage::kWaiting;
};

// The worker is at work on a waiting request's adapters or constraint, or has come through that.
struct Touch {
  Ticket ticket = {};
  bool touched = false;
};

struct TicketProgress {
  Ticket ticket = {};
  messages::Progress progress;
};

struct TicketFailure {
  Ticket ticket = {};
  messages::Failure failure;
};

// An adapter has come to lie in the pool, or has left it.
struct ResidenceChange {
  std::string digest;
  bool resident = false;
};

// To be read in this order.
struct Report {
  std::vector<Touch> touches;
  std::vector<StageChange> stages;
  std::vector<TicketProgress> progress;
  std::vector<TicketFailure> failures;
  std::set<std::string> unloadable;  // The cache keys of adapters that the worker could not load.
  messages::ReplicaStatus status;
  std::vector<ResidenceChange> residences;
  std::optional<messages::AdaptersMerged> merged;
  bool drained = false;  // The last step before a Drain has ended.
  bool leaving = false;  // The worker asks to be drained.
};

}  // namespace lorafleet::scheduler
