// Hands a response's bytes from its writer to its connection.
#include "http/outbox.h"

#include <utility>

namespace lorafleet::http {

Outbox::Outbox(uint64_t max_bytes, std::function<void(State)> wake)
    : max_bytes_(max_bytes), wake_(std::move(wake)) {}

void Outbox::put(std::string bytes, State next) {
  const std::lock_guard lock(mutex_);
  if (state_ != State::kOpen) return;
  const bool was_empty = bytes_.empty();
  if (was_empty) first_piece_bytes_ = bytes.size();
  state_ = bytes_.size() > first_piece_bytes_ + max_bytes_ ? State::kBroken : next;
  if (state_ == State::kBroken) {
    bytes_ = {};
  } else if (was_empty) {
    bytes_ = std::move(bytes);
  } else {
    bytes_ += bytes;
  }
  if (was_empty || state_ != State::kOpen) wake_(state_);
}

void Outbox::on_broken(std::function<void()> callback) {
  {
    const std::lock_guard lock(mutex_);
    if (state_ == State::kComplete) return;
    if (state_ == State::kOpen) {
      on_broken_ = std::move(callback);
      return;
    }
  }
  callback();
}

bool Outbox::broken() const {
  const std::lock_guard lock(mutex_);
  return state_ == State::kBroken;
}

size_t Outbox::waiting_bytes() const {
  const std::lock_guard lock(mutex_);
  return bytes_.size();
}

void Outbox::keep(std::shared_ptr<const void> owned) {
  const std::lock_guard lock(mutex_);
  kept_.push_back(std::move(owned));
}

void Outbox::wish(Wish wish) {
  const std::lock_guard lock(mutex_);
  if (state_ != State::kOpen) return;
  std::swap(wish_, wish);
  wake_(state_);
}

Outbox::Taken Outbox::take() {
  const std::lock_guard lock(mutex_);
  return {std::exchange(bytes_, {}), state_, std::exchange(wish_, {})};
}

void Outbox::detach() {
  Wish dropped;  // It may own the exchange, whose destructor takes the lock.
  std::unique_lock lock(mutex_);
  std::swap(dropped, wish_);
  wake_ = nullptr;
  const auto callback = std::exchange(on_broken_, nullptr);
  if (state_ == State::kComplete) return;
  state_ = State::kBroken;
  lock.unlock();
  if (callback) callback();
}

}  // namespace lorafleet::http
