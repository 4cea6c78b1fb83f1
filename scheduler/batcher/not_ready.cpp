// A constraint has the number of its request's ticket, which is never 0 and never reused.
#include "scheduler/batcher/not_ready.h"

#include <utility>

namespace lorafleet::scheduler {

void NotReady::hold(Request request, uint64_t step) {
  const Ticket ticket = request.ticket;
  held_.emplace(ticket, Held{std::move(request), step});
}

std::vector<Request> NotReady::release(uint64_t last_ended_step) {
  std::vector<Request> released;
  while (!held_.empty() && held_.begin()->second.step <= last_ended_step)
    released.push_back(std::move(held_.extract(held_.begin()).mapped().request));
  return released;
}

bool NotReady::must_prepare(const Request& request) {
  return request.submit.constraint.kind != messages::Constraint::Kind::kNone;
}

messages::PrepareConstraint NotReady::prepare(Request request) {
  const Ticket ticket = request.ticket;
  request.constraint = static_cast<messages::ConstraintId>(ticket);
  messages::PrepareConstraint order{.id = request.constraint,
                                    .constraint = std::exchange(request.submit.constraint, {}),
                                    .stop_tokens = request.submit.sampling.stop_tokens,
                                    .tenant = request.submit.tenant,
                                    .request = request.submit.first_of_request != messages::RequestId{}
                                                   ? request.submit.first_of_request
                                                   : request.submit.id};
  preparing_.emplace(ticket, std::move(request));
  return order;
}

std::optional<Request> NotReady::take_prepared(messages::ConstraintId id) {
  auto node = preparing_.extract(static_cast<Ticket>(id));
  return node ? std::optional(std::move(node.mapped())) : std::nullopt;
}

std::optional<Request> NotReady::take(Ticket ticket) {
  if (auto node = held_.extract(ticket)) return std::move(node.mapped().request);
  return take_prepared(static_cast<messages::ConstraintId>(ticket));
}

}  // namespace lorafleet::scheduler
