// The worker's actor and its link: passes the scheduler's messages to the ranks and the loader.
#pragma once

#include <chrono>
#include <memory>

#include "worker/constraints/constraints.h"
#include "worker/loader.h"
#include "worker/merger.h"
#include "worker/ranks.h"
#include "worker/uplink.h"

namespace lorafleet::worker {

class Node {
 public:
  // Registers in every epoch. `ranks` and `loader` must outlive this, and are stopped with it. End the worker
  // before destroying it.
  Node(const Dial& dial, const messages::Register& registration, Ranks& ranks, Loader& loader, Merger& merger,
       Constraints& constraints, Ending& ending);
  ~Node();

  // From any thread.
  void drain(std::chrono::milliseconds timeout);
  bool ready() const;  // Registered, and not drained.
  bool registered() const;
  uint64_t steps() const;

 private:
  class Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace lorafleet::worker
