// What the router tells a batcher.
#pragma once

#include <string>
#include <variant>

#include "messages/steps.h"
#include "scheduler/request.h"

namespace lorafleet::scheduler {

struct Withdraw {
  Ticket ticket = {};
};

struct Retire {
  std::string digest;
};

// Follows the withdrawal of every request. The batcher reports when the last step has ended.
struct Drain {
  bool undo = false;
  bool tell_worker = true;  // An older one knows no SetDrained.
};

using Order =
    std::variant<Request, Withdraw, Retire, Drain, messages::MergeAdapters, messages::PrefetchAdapter>;

}  // namespace lorafleet::scheduler
