// The one way in which a worker stops, whether something failed or it is destroyed.
#pragma once

#include <mutex>
#include <stop_token>
#include <utility>

#include "base/threads/task_queue.h"

namespace lorafleet::worker {

// Any thread may call it. Only the first reason counts: what breaks afterwards follows from it.
class Shutdown {
 public:
  // Lets a part break off what it waits for. It runs on the thread that ends the worker, and must not block.
  using Callback = std::stop_callback<std::function<void()>>;

  explicit Shutdown(OnFatal on_fatal) : on_fatal_(std::move(on_fatal)) {}

  void fail(const std::string& reason) {
    if (!claim(reason)) return;
    on_fatal_(reason);
    ended_.request_stop();
  }
  void end(const std::string& reason) {
    if (claim(reason)) ended_.request_stop();
  }
  OnFatal on_fatal() {
    return [this](const std::string& reason) { fail(reason); };
  }

  std::stop_token token() const { return ended_.get_token(); }
  std::string reason() const {
    const std::scoped_lock lock(mutex_);
    return reason_;
  }

 private:
  bool claim(const std::string& reason) {
    const std::scoped_lock lock(mutex_);
    if (std::exchange(claimed_, true)) return false;
    reason_ = reason;
    return true;
  }

  OnFatal on_fatal_;
  mutable std::mutex mutex_;
  bool claimed_ = false;
  std::string reason_;
  std::stop_source ended_;
};

}  // namespace lorafleet::worker
