// Charges each completion or chat request to its tenant's limits and usage.
#pragma once

#include <unordered_map>

#include "gateway/tenants/limiter.h"
#include "gateway/tenants/meter.h"

namespace lorafleet::gateway {

class Generation;

// It counts what the gateway has received, which is each token once however often it was computed.
class Accounts {
 public:
  // A 429 if its tenant is at a limit. A request opens once, so a resumed one meets no limit.
  std::optional<ApiError> open(const Generation& generation, Time now);
  // After each change to it, opened or not. One that is done is forgotten.
  void update(const Generation& generation);

  Meter& meter() { return meter_; }

 private:
  struct Account {
    messages::RequestUsage usage;
    int64_t taken_tokens = 0;  // From the limiter.
  };

  Limiter limiter_;
  Meter meter_;
  std::unordered_map<const Generation*, Account> open_;
};

}  // namespace lorafleet::gateway
