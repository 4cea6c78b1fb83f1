// What each HTTP route does. A route runs on a preparation thread, and leaves the rest to the relay's.
#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "gateway/scheduler_link.h"
#include "http/exchange.h"

namespace lorafleet::gateway {

// What all routes share. It outlives them.
struct Services {
  const config::GatewaySettings& settings;
  const ServedModel& model;
  Metrics& metrics;
  SchedulerLink& link;
  bool is_private = false;  // The gateway listens on loopback and has no key.
};

struct Call {
  http::Request request;
  std::shared_ptr<http::Exchange> exchange;
  Time arrival;
};

struct Route {
  std::string_view method;
  std::string_view path;                        // One that ends in '/' is a prefix.
  void (*serve)(const Services&, const Call&);  // May throw, if it has not answered.
};

std::span<const Route> api_routes();

// /health, /ready and /metrics. Returns false for any other request, and never blocks.
bool serve_probe(const Services& services, const Call& call);

}  // namespace lorafleet::gateway
