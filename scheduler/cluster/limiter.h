// Holds each tenant to its rates and its number of concurrent requests, whichever gateways it calls.
#pragma once

#include <string>
#include <unordered_map>

#include "messages/frame.h"
#include "scheduler/request.h"

namespace lorafleet::scheduler {

// A rate is an allowance that refills evenly and holds one minute's worth. A request sets its tokens aside
// when it begins, and settles the difference when it ends. Lines of jobs leave half of each allowance to
// other requests, and never count against those as concurrent.
class Limiter {
 public:
  messages::PermitReply ask(messages::Epoch gateway, const messages::AskPermit& call, Time now);
  void take_back(const messages::ReturnPermit& returned, Time now);
  void on_gateway_down(messages::Epoch gateway);

 private:
  // What is missing from each allowance, so that a changed limit applies at once.
  struct Tenant {
    messages::RateLimits limits;
    double requests = 0;
    double tokens = 0;
    Time refilled;
    int64_t running = 0;
    int64_t running_lines = 0;

    void refill(Time now);
  };
  struct Permit {
    messages::Epoch gateway = {};
    Tenant* tenant = nullptr;
    bool background = false;

    int64_t& running() const { return background ? tenant->running_lines : tenant->running; }
  };

  std::unordered_map<std::string, Tenant> tenants_;
  std::unordered_map<messages::RequestId, Permit> permits_;
};

}  // namespace lorafleet::scheduler
