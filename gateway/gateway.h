// The gateway role: OpenAI's HTTP API in front of a scheduler.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>

#include "config/settings.h"
#include "gateway/metrics/metrics.h"

namespace lorafleet::gateway {

class Gateway {
 public:
  // Listens and serves on its own threads until destroyed. Throws InputError for a taken port or an unusable
  // model. `on_fatal` is called, from any thread, if the role cannot go on.
  Gateway(const config::RoleSettings& role, const config::GatewaySettings& settings,
          std::function<void(const std::string& reason)> on_fatal, SchedulerSeries scheduler_series = {});
  ~Gateway();

  // Turns /ready to 503, and returns once every request has ended and its usage is stored. Those that are
  // left after `timeout` get a 503.
  void drain(std::chrono::milliseconds timeout);

  int port() const;
  int ready_replicas() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace lorafleet::gateway
