// Takes requests from the HTTP thread: checks the key, finds the route, and runs it on a thread of its own.
#pragma once

#include <atomic>
#include <optional>

#include "base/threads/fair_queue.h"
#include "gateway/api/call.h"
#include "http/server.h"

namespace lorafleet::gateway {

class Dispatcher {
 public:
  // With `separate_metrics`, /metrics is on the probe port alone. `host` is the one that the gateway listens
  // on.
  Dispatcher(const Services& services, bool separate_metrics, const std::string& host);

  http::Handlers api_handlers();
  http::Handlers probe_handlers();

  // Requests on connections that open after this time get a 503.
  void turn_away_after(Time time) { turn_away_after_ = time; }
  // When the last response to an API request was complete.
  Time last_active() const { return *last_active_; }
  void stop();  // Requests that are still queued get a 503.

 private:
  bool is_probe(const http::Request& request) const;
  void admit(const http::Request& request, Caller& caller) const;
  std::optional<http::Response> screen(const http::Request& request, Caller& caller) const;
  void give_room(http::Request& request, const Caller& caller) const;
  http::Response refuse(const http::Request& request, const Caller& caller, const ApiError& error) const;
  void dispatch(Call call);
  void run(const Route& route, http::Exchange& exchange, const std::function<void()>& task) const;

  const Services& services_;
  bool separate_metrics_;
  std::atomic<bool> stopping_ = false;
  std::atomic<Time> turn_away_after_ = Time::max();
  std::shared_ptr<std::atomic<Time>> last_active_ = std::make_shared<std::atomic<Time>>();
  std::vector<std::string> allowed_hosts_;
  std::shared_ptr<ByteBudget> bodies_;  // Those that are being read, or wait to be.
  FairQueue small_;
  FairQueue
      large_;  // Large bodies have their own threads, so that tokenizing one delays no ordinary request.
};

}  // namespace lorafleet::gateway
