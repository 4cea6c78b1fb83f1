// /health, /ready and /metrics on a port of their own.
#pragma once

#include <functional>
#include <memory>
#include <string>

namespace lorafleet::monitoring {

// Called on the endpoint's thread.
struct Probes {
  std::function<bool()> ready;
  std::function<std::string()> metrics;  // Prometheus's text format.
};

class Endpoint {
 public:
  // Serves until destroyed. Throws InputError for a taken port.
  Endpoint(const std::string& host, int port, Probes probes);
  ~Endpoint();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace lorafleet::monitoring
