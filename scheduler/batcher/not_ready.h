// A replica's requests that are not in line yet, and so hold up no other.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "scheduler/request.h"

namespace lorafleet::scheduler {

class NotReady {
 public:
  // For a request that a crash implicated. Once the worker has ended `step`, it was sound when the request
  // came, so workers that died together, or that fail at every step, add nothing to the suspicion.
  void hold(Request request, uint64_t step);
  bool awaits_step() const { return !held_.empty(); }
  std::vector<Request> release(uint64_t last_ended_step);

  static bool must_prepare(const Request& request);
  // Keeps the request until the worker has answered the message.
  messages::PrepareConstraint prepare(Request request);
  std::optional<Request> take_prepared(messages::ConstraintId id);

  std::optional<Request> take(Ticket ticket);
  int size() const { return static_cast<int>(held_.size() + preparing_.size()); }

 private:
  struct Held {
    Request request;
    uint64_t step = 0;
  };

  std::map<Ticket, Held> held_;  // Later tickets wait for no earlier steps.
  std::map<Ticket, Request> preparing_;
};

}  // namespace lorafleet::scheduler
