// Whether a worker is registered, drained or leaving. Any thread may call it.
#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <optional>

#include "messages/frame.h"

namespace lorafleet::worker {

class Registration {
 public:
  // Calls `send_register(drained)` under the lock, so that no Leave overtakes the registration.
  template <class Send>
  void enter(messages::Epoch epoch, const Send& send_register) {
    const std::scoped_lock lock(mutex_);
    drained_ = drained_ || leaving_;
    send_register(drained_);
    if (!ended_) epoch_ = epoch;
  }
  void lose_link();
  void end();  // The link is lost for good.
  void set_drained(bool drained);

  // The worker takes no request from now on. Returns the epoch that it is registered in, if any.
  std::optional<messages::Epoch> leave();
  // Returns once it has no request, or after `timeout`.
  void await_idle(std::chrono::milliseconds timeout);

  bool registered() const;
  bool ready() const;

 private:
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::optional<messages::Epoch> epoch_;
  bool drained_ = false;  // It outlasts the epoch, as a restarted scheduler knows nothing of it.
  bool leaving_ = false;
  bool ended_ = false;
};

}  // namespace lorafleet::worker
