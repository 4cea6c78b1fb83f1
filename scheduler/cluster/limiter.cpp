// Token buckets.
#include "scheduler/cluster/limiter.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

namespace lorafleet::scheduler {
namespace {

// Until the allowance can pay. A full one can pay any cost.
int64_t milliseconds_to_wait(double missing, int64_t cost, int64_t per_minute, bool background) {
  if (per_minute == 0) return 0;
  const auto limit = static_cast<double>(per_minute);
  const double may_be_missing = std::max(0.0, (background ? limit / 2 : limit) - static_cast<double>(cost));
  return std::llround(std::ceil(std::max(0.0, missing - may_be_missing) * 60'000 / limit));
}

}  // namespace

void Limiter::Tenant::refill(Time now) {
  const double minutes = std::chrono::duration<double>(now - std::exchange(refilled, now)).count() / 60;
  const auto refilled_at = [minutes](double missing, int64_t per_minute) {
    return per_minute == 0 ? 0 : std::max(0.0, missing - minutes * static_cast<double>(per_minute));
  };
  requests = refilled_at(requests, limits.requests_per_minute);
  tokens = refilled_at(tokens, limits.tokens_per_minute);
}

messages::PermitReply Limiter::ask(messages::Epoch gateway, const messages::AskPermit& call, Time now) {
  // A gateway may ask again in its new epoch before its old one has timed out here.
  if (const auto earlier = permits_.extract(call.id)) --earlier.mapped().running();
  Tenant& tenant = tenants_[call.tenant];
  const messages::RateLimits& limits = tenant.limits = call.limits;
  tenant.refill(now);
  const auto refusal = [&](int64_t limit, std::string_view unit, int64_t wait_ms, bool bars_all) {
    return messages::PermitReply{
        call.id, fmt::format("the tenant {} is at its limit of {} {}", call.tenant, limit, unit), wait_ms,
        bars_all && !call.background};
  };
  if (!call.resumed) {
    const int64_t for_request =
        milliseconds_to_wait(tenant.requests, 1, limits.requests_per_minute, call.background);
    const int64_t for_tokens =
        milliseconds_to_wait(tenant.tokens, call.tokens, limits.tokens_per_minute, call.background);
    if (for_tokens > for_request)
      return refusal(limits.tokens_per_minute, "tokens a minute", for_tokens, false);
    if (for_request > 0) return refusal(limits.requests_per_minute, "requests a minute", for_request, true);
    if (limits.concurrent_requests > 0 &&
        tenant.running + (call.background ? tenant.running_lines : 0) >= limits.concurrent_requests)
      return refusal(limits.concurrent_requests, "concurrent requests", 1, false);
    ++tenant.requests;
    tenant.tokens += static_cast<double>(call.tokens);
  }
  ++permits_.emplace(call.id, Permit{gateway, &tenant, call.background}).first->second.running();
  return {call.id};
}

void Limiter::take_back(const messages::ReturnPermit& returned, Time now) {
  const auto permit = permits_.extract(returned.id);
  if (!permit) return;
  --permit.mapped().running();
  Tenant& tenant = *permit.mapped().tenant;
  tenant.refill(now);
  tenant.tokens = std::max(0.0, tenant.tokens + static_cast<double>(returned.extra_tokens));
}

void Limiter::on_gateway_down(messages::Epoch gateway) {
  std::erase_if(permits_, [gateway](const auto& entry) {
    if (entry.second.gateway == gateway) --entry.second.running();
    return entry.second.gateway == gateway;
  });
}

}  // namespace lorafleet::scheduler
