// Sends the meter's counts to the scheduler, one report at a time. Like the relay, it has no thread or clock.
#pragma once

#include <functional>
#include <vector>

#include "gateway/link/relay.h"

namespace lorafleet::gateway {

class Reporter {
 public:
  explicit Reporter(Relay& relay) : relay_(relay) {}

  // Sends a report if one is due.
  void poll(Time now);
  // Calls `done` once all that has been counted so far is stored, or has failed to be.
  void flush(Relay::Done done, Time now);

 private:
  void send(messages::UsageReport report, Time now);

  Relay& relay_;
  std::vector<Relay::Done> flushes_;  // That wait for the next report.
  bool in_flight_ = false;
  bool failing_ = false;
  Time last_report_;
  Time last_look_;
};

}  // namespace lorafleet::gateway
