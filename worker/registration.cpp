// The state behind /ready and draining.
#include "worker/registration.h"

namespace lorafleet::worker {

void Registration::lose_link() {
  const std::scoped_lock lock(mutex_);
  epoch_.reset();
  changed_.notify_all();
}

void Registration::end() {
  const std::scoped_lock lock(mutex_);
  ended_ = true;
  epoch_.reset();
  changed_.notify_all();
}

void Registration::set_drained(bool drained) {
  const std::scoped_lock lock(mutex_);
  drained_ = drained;
  changed_.notify_all();
}

std::optional<messages::Epoch> Registration::leave() {
  const std::scoped_lock lock(mutex_);
  leaving_ = true;
  return epoch_;
}

void Registration::await_idle(std::chrono::milliseconds timeout) {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, timeout, [this] { return drained_ || !epoch_; });
}

bool Registration::registered() const {
  const std::scoped_lock lock(mutex_);
  return epoch_.has_value();
}

bool Registration::ready() const {
  const std::scoped_lock lock(mutex_);
  return epoch_ && !drained_ && !leaving_;
}

}  // namespace lorafleet::worker
