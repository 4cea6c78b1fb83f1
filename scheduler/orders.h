// What the router tells a batcher.
#pragma once

#include <string>
#include <variant>

#include "messages/steps.gen.h"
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
};

using Order =
    std::variant<Request, Withdraw, Retire, Drain, messages::MergeAdapters, messages::PrefetchAdapter>;

}  // namespace lorafleet::scheduler
