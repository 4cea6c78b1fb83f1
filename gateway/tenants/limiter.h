// Holds each tenant to its rates and its number of concurrent requests, on this gateway.
#pragma once

#include <optional>
#include <string>
#include <unordered_map>

#include "gateway/tenants/origin.h"

namespace lorafleet::gateway {

// A rate is an allowance that refills evenly and holds one minute's worth. The length of a reply is not known
// ahead, so tokens are taken as they come, and the tenant's next request waits until any debt is paid.
class Limiter {
 public:
  // A 429, or else the request has begun and `tokens` are taken.
  std::optional<ApiError> begin(const Caller& caller, int64_t tokens, Time now);
  // For a tenant with a request that has begun. A negative count gives tokens back.
  void take(const std::string& tenant, int64_t tokens);
  void end(const std::string& tenant);

 private:
  // What is missing from each allowance, so that a changed limit applies at once.
  struct Tenant {
    double requests = 0;
    double tokens = 0;
    Time refilled;
    int64_t running = 0;
    bool has_rates = false;
  };

  std::unordered_map<std::string, Tenant> tenants_;
};

}  // namespace lorafleet::gateway
