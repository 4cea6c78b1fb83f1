// /health, /ready and /metrics on a port of their own.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "http/message.h"

namespace lorafleet::monitoring {

// Called on the endpoint's thread.
struct Probes {
  std::function<bool()> ready;
  std::function<std::string()> metrics;  // Prometheus's text format.
};

// The answer to a GET of `path`, or nullopt if that is none of the three.
std::optional<http::Response> answer_probe(std::string_view path, const Probes& probes);

class Endpoint {
 public:
  // Serves until destroyed. Throws InputError for a taken port.
  Endpoint(const std::string& host, int port, Probes probes);
  ~Endpoint();

  int port() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace lorafleet::monitoring
