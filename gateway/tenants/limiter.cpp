// Token buckets.
#include "gateway/tenants/limiter.h"

#include <fmt/format.h>

#include <cmath>

namespace lorafleet::gateway {
namespace {

using Limit = std::optional<int64_t>;

void refill(double& missing, Limit per_minute, double seconds) {
  missing = per_minute ? std::max(0.0, missing - seconds * static_cast<double>(*per_minute) / 60) : 0;
}

// Until the allowance holds one more.
int64_t seconds_to_wait(double missing, Limit per_minute) {
  if (!per_minute) return 0;
  const auto limit = static_cast<double>(*per_minute);
  return std::llround(std::ceil(std::max(0.0, missing + 1 - limit) * 60 / limit));
}

ApiError over_limit(const Caller& caller, int64_t limit, std::string_view unit, int64_t wait_s) {
  return ApiError(429, fmt::format("the tenant {} is at its limit of {} {}; try again in {} s", caller.tenant,
                                   limit, unit, wait_s))
      .retry_after(wait_s);
}

}  // namespace

std::optional<ApiError> Limiter::begin(const Caller& caller, int64_t tokens, Time now) {
  const config::TenantLimits& limits = caller.limits;
  Tenant& tenant = tenants_.try_emplace(caller.tenant, Tenant{.refilled = now}).first->second;
  const double seconds = std::chrono::duration<double>(now - std::exchange(tenant.refilled, now)).count();
  refill(tenant.requests, limits.requests_per_minute, seconds);
  refill(tenant.tokens, limits.tokens_per_minute, seconds);
  tenant.has_rates = limits.requests_per_minute || limits.tokens_per_minute;

  const int64_t for_request = seconds_to_wait(tenant.requests, limits.requests_per_minute);
  const int64_t for_token = seconds_to_wait(tenant.tokens, limits.tokens_per_minute);
  if (for_token > for_request)
    return over_limit(caller, limits.tokens_per_minute.value_or(0), "tokens a minute", for_token);
  if (for_request > 0)
    return over_limit(caller, limits.requests_per_minute.value_or(0), "requests a minute", for_request);
  if (limits.concurrent_requests && tenant.running >= *limits.concurrent_requests)
    return over_limit(caller, *limits.concurrent_requests, "concurrent requests", 1);
  ++tenant.running;
  ++tenant.requests;
  tenant.tokens += static_cast<double>(tokens);
  return std::nullopt;
}

void Limiter::take(const std::string& tenant, int64_t tokens) {
  tenants_.at(tenant).tokens += static_cast<double>(tokens);
}

void Limiter::end(const std::string& tenant) {
  Tenant& state = tenants_.at(tenant);
  if (--state.running == 0 && !state.has_rates) tenants_.erase(tenant);
}

}  // namespace lorafleet::gateway
