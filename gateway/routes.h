// What each HTTP route does. A route runs on a preparation thread, and leaves the rest to the relay's.
#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "gateway/scheduler_link.h"
#include "http/exchange.h"

namespace lorafleet::gateway {

class TextCache;

// What all routes share. It outlives them.
struct Services {
  const config::GatewaySettings& settings;
  std::shared_ptr<const ServedModel> model;  // The base.
  Metrics& metrics;
  SchedulerLink& link;
  TextCache& texts;
  bool is_private = false;  // The gateway listens on loopback and has no key.
};

struct Call {
  http::Request request;
  std::shared_ptr<http::Exchange> exchange;
  Time arrival;
  // From any thread: goes on with the route on a preparation thread, where it may throw as the route may.
  std::function<void(std::function<void()>)> resume;
};

struct Route {
  std::string_view method;
  std::string_view path;                        // One that ends in '/' is a prefix.
  void (*serve)(const Services&, const Call&);  // May throw, if it has not answered.
  bool streams_body = false;
};

std::span<const Route> api_routes();

Field body_of(const Services& services, const Call& call);

// /health, /ready and /metrics. Returns false for any other request, and never blocks.
bool serve_probe(const Services& services, const Call& call);

}  // namespace lorafleet::gateway
