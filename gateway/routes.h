// What each HTTP route does. A route runs on a preparation thread, and leaves the rest to the relay's.
#pragma once

#include <atomic>
#include <memory>
#include <span>
#include <string_view>

#include "gateway/scheduler_link.h"
#include "gateway/tenants/caller.h"
#include "http/exchange.h"

namespace lorafleet::gateway {

class Keyring;
class RequestLog;
class TextCache;

// What all routes share. It outlives them.
struct Services {
  const config::GatewaySettings& settings;
  std::shared_ptr<const ServedModel> model;  // The base.
  Metrics& metrics;
  SchedulerLink& link;
  TextCache& texts;
  const Keyring& keys;
  TaskQueue& job_tasks;     // Reads the files and lines of jobs, so that they delay no other request.
  bool is_private = false;  // The gateway listens on loopback and has no key.
  std::atomic<bool> draining = false;
};

struct Call {
  http::Request request;
  std::shared_ptr<http::Exchange> exchange;
  Time arrival;
  // From any thread: goes on with the route on a preparation thread, where it may throw as the route may.
  std::function<void(std::function<void()>)> resume;
  Caller caller;
  std::string trace;                // The request's id.
  std::shared_ptr<RequestLog> log;  // Null for no line.
  bool background = false;          // A job's line, which no limit holds back.
  // If set, it resolves names in place of the catalog, on the relay's thread. It may throw as the route may.
  std::function<ResolvedAdapters(const ModelChoice&)> pinned;
};

struct Route {
  std::string_view method;
  std::string_view path;                        // One that ends in '/' is a prefix.
  void (*serve)(const Services&, const Call&);  // May throw, if it has not answered.
  Role role = Role::kUser;                      // The least that it takes.
  bool streams_body = false;
};

std::span<const Route> api_routes();

Field body_of(const Services& services, const Call& call);

// /health, /ready and /metrics. Returns false for any other request, and never blocks.
bool serve_probe(const Services& services, const Call& call);

}  // namespace lorafleet::gateway
