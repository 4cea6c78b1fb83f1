// The worker's actor and its link: passes the scheduler's messages to the rank and the loader.
#pragma once

#include <chrono>
#include <memory>

#include "messages/connection.h"
#include "worker/constraints/constraints.h"
#include "worker/loader.h"
#include "worker/merger.h"
#include "worker/rank.h"

namespace lorafleet::worker {

class Node {
 public:
  // Registers in every epoch. `rank` and `loader` must outlive this, and are stopped with it.
  Node(const messages::ConnectionSetup& scheduler, const messages::Register& registration, Rank& rank,
       Loader& loader, Merger& merger, Constraints& constraints, const OnFatal& on_fatal);
  ~Node();

  // From any thread.
  void drain(std::chrono::milliseconds timeout);
  bool ready() const;  // Registered, and not drained.
  uint64_t steps() const;

 private:
  class Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace lorafleet::worker
