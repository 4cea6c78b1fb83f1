// Ends the process on SIGINT, on SIGTERM, or when a role cannot go on.
#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include "cli/startup_report.h"

namespace lorafleet::cli {

// Before the first wait, a role is downloading or loading and has nothing to save, so the process exits at
// once. After it, the waiter wakes and destroys its roles; a second signal or a deadline cuts that short.
class Shutdown {
 public:
  // Make it before any other thread: they must inherit its signal mask.
  Shutdown(const StatusReporter& status, std::chrono::milliseconds drain_timeout);
  ~Shutdown();
  Shutdown(const Shutdown&) = delete;
  Shutdown& operator=(const Shutdown&) = delete;

  void wait();
  // Whether it is time to stop.
  bool wait_for(std::chrono::milliseconds timeout);

  // Once a wait has ended: how long the roles may take to finish or move their work. Only SIGTERM gives any.
  std::optional<std::chrono::milliseconds> time_to_drain() const;

  // From any thread. Only the first reason is reported.
  void fail(const std::string& reason);
  std::function<void(const std::string&)> on_fatal();
  bool failed() const;

 private:
  void watch();
  void wake_watcher();

  const StatusReporter& status_;
  const std::chrono::milliseconds drain_timeout_;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  bool serving_ = false;
  bool stopping_ = false;
  bool draining_ = false;
  bool failed_ = false;
  bool finished_ = false;
  std::thread watcher_;
};

}  // namespace lorafleet::cli
