// Charges each completion or chat request to its tenant's usage.
#pragma once

#include <unordered_map>

#include "gateway/tenants/meter.h"

namespace lorafleet::gateway {

class Generation;

// It counts what the gateway has received, which is each token once however often it was computed.
class Accounts {
 public:
  void open(const Generation& generation);
  // After each change to it, opened or not. One that is done is forgotten.
  void update(const Generation& generation);

  Meter& meter() { return meter_; }

 private:
  Meter meter_;
  std::unordered_map<const Generation*, messages::RequestUsage> open_;
};

}  // namespace lorafleet::gateway
