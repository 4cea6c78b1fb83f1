// Carries a request's terms from its call to the scheduler.
#include "gateway/tenants/origin.h"

#include <fmt/format.h>

#include <climits>

#include "gateway/api/call.h"
#include "gateway/api/field.h"

namespace lorafleet::gateway {

Origin read_origin(const Call& call, const Field& body) {
  const std::optional<int> priority = body["priority"].integer(INT_MIN, INT_MAX);
  if (const std::optional<int> best = call.caller.limits.best_priority;
      priority && best && *priority < *best) {
    throw ApiError(403,
                   fmt::format("this tenant may ask for a priority of {} or above, not {}", *best, *priority),
                   "priority");
  }
  Origin origin{.caller = call.caller, .trace = call.trace, .background = call.background, .log = call.log};
  if (const std::optional<int> allowed = body["deadline_ms"].integer(1, INT_MAX))
    origin.deadline = call.arrival + std::chrono::milliseconds(*allowed);
  return origin;
}

void stamp(messages::Submit& submit, const Origin& origin, Time now) {
  submit.tenant = origin.caller.tenant;
  submit.share = origin.caller.share;
  submit.priority = std::max(submit.priority, origin.caller.limits.best_priority.value_or(INT_MIN));
  submit.background = origin.background;
  submit.trace = origin.trace;
  if (!origin.deadline) return;
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(*origin.deadline - now);
  submit.deadline_ms = std::clamp<int64_t>(left.count(), 1, INT_MAX);
}

ApiError missed_deadline() { return {504, "the request did not end within its deadline_ms", "deadline_ms"}; }

}  // namespace lorafleet::gateway
