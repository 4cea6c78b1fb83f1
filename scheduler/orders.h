// What the router tells a batcher, and the store.
#pragma once

#include <string>
#include <variant>

#include "messages/steps.gen.h"
#include "scheduler/request.h"
#include "scheduler/training/orders.h"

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

// It only makes the batcher look at the time.
struct Wake {};

using Order = std::variant<Request, Withdraw, Retire, Drain, messages::MergeAdapters,
                           messages::PrefetchAdapter, TrainingOrder, Wake>;

// Something to remember through a restart. An empty value forgets it.
struct SaveFact {
  std::string key;
  std::string value;
};

// A worker could not load it, so its stored files may be damaged.
struct VerifyContent {
  std::string digest;
};

using StoreOrder = std::variant<SaveFact, VerifyContent>;

}  // namespace lorafleet::scheduler
