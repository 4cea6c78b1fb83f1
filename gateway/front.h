// Takes requests from the HTTP thread: checks the key, finds the route, and runs it on a thread of its own.
#pragma once

#include <atomic>
#include <optional>

#include "gateway/routes.h"
#include "gateway/task_queue.h"
#include "http/server.h"

namespace lorafleet::gateway {

class Front {
 public:
  // `services` must be complete by start(). With `separate_metrics`, /metrics is on the probe port alone.
  Front(const Services& services, bool separate_metrics)
      : services_(services), separate_metrics_(separate_metrics) {}

  http::Handlers api_handlers();
  http::Handlers probe_handlers();

  void start();
  void stop();  // Requests that are still queued get a 503.

 private:
  // Large bodies have their own threads, so that tokenizing one delays no ordinary request.
  struct Lane {
    // Of the bodies that wait, here or for a catalog.
    std::shared_ptr<std::atomic<uint64_t>> queued_bytes = std::make_shared<std::atomic<uint64_t>>(0);
    TaskQueue queue;
  };

  bool is_probe(const http::Request& request) const;
  std::optional<http::Response> screen(const http::Request& request) const;
  void dispatch(Call call);
  void run(const Route& route, http::Exchange& exchange, const std::function<void()>& task) const;

  const Services& services_;
  bool separate_metrics_;
  std::atomic<bool> stopping_ = false;
  Lane small_;
  Lane large_;
};

}  // namespace lorafleet::gateway
