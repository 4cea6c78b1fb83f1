// Takes requests from the HTTP thread: checks the key, finds the route, and runs it on a thread of its own.
#pragma once

#include <atomic>
#include <optional>

#include "base/task_queue.h"
#include "gateway/api/call.h"
#include "http/server.h"

namespace lorafleet::gateway {

class Dispatcher {
 public:
  // `services` must be complete by start(). With `separate_metrics`, /metrics is on the probe port alone.
  Dispatcher(const Services& services, bool separate_metrics)
      : services_(services), separate_metrics_(separate_metrics) {}

  http::Handlers api_handlers();
  http::Handlers probe_handlers();

  void start();
  // Requests on connections that open after this time get a 503.
  void turn_away_after(Time time) { turn_away_after_ = time; }
  // When the last response to an API request was complete.
  Time last_active() const { return *last_active_; }
  void stop();  // Requests that are still queued get a 503.

 private:
  // Large bodies have their own threads, so that tokenizing one delays no ordinary request.
  struct Lane {
    // Of the bodies that wait, here or for a catalog.
    std::shared_ptr<std::atomic<uint64_t>> queued_bytes = std::make_shared<std::atomic<uint64_t>>(0);
    TaskQueue queue;
  };

  bool is_probe(const http::Request& request) const;
  void admit(const http::Request& request, Caller& caller) const;
  std::optional<http::Response> screen(const http::Request& request, Caller& caller) const;
  void dispatch(Call call);
  void run(const Route& route, http::Exchange& exchange, const std::function<void()>& task) const;

  const Services& services_;
  bool separate_metrics_;
  std::atomic<bool> stopping_ = false;
  std::atomic<Time> turn_away_after_ = Time::max();
  std::shared_ptr<std::atomic<Time>> last_active_ = std::make_shared<std::atomic<Time>>();
  Lane small_;
  Lane large_;
};

}  // namespace lorafleet::gateway
