// The bytes of one response, on their way from any thread to the connection that writes them.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

namespace lorafleet::http {

class Outbox {
 public:
  enum class State : uint8_t { kOpen, kComplete, kBroken };

  // What the writer waits for. Either is called on the connection's thread, or dropped if the response ends.
  struct Wish {
    std::function<void()> on_written;
    std::function<void(std::string piece, bool last)> on_body;
    size_t body_bytes = 0;
  };

  struct Taken {
    std::string bytes;
    State state = State::kOpen;
    Wish wish;  // To be met after `bytes` are written.
  };

  // `wake` tells the connection of news. It is called under the lock, and never after detach().
  Outbox(uint64_t max_bytes, std::function<void(State)> wake);

  // Appends, and moves on to `next`. If more than `max_bytes` wait already, the response breaks instead;
  // the first piece does not count, since one large piece is no sign of a slow reader. Does nothing once the
  // response is complete or broken.
  void put(std::string bytes, State next);
  void on_broken(std::function<void()> callback);
  bool broken() const;
  size_t waiting_bytes() const;
  void keep(std::shared_ptr<const void> owned);
  void wish(Wish wish);  // One at a time.

  bool body_unread() const { return body_unread_; }

  // The connection's side.
  Taken take();
  void set_body_unread(bool unread) { body_unread_ = unread; }
  void detach();  // Breaks a response that is not complete, and calls the callback.

 private:
  mutable std::mutex mutex_;
  uint64_t max_bytes_;
  std::function<void(State)> wake_;
  std::function<void()> on_broken_;
  Wish wish_;
  std::vector<std::shared_ptr<const void>> kept_;
  std::atomic<bool> body_unread_ = false;
  std::string bytes_;
  size_t first_piece_bytes_ = 0;
  State state_ = State::kOpen;
};

}  // namespace lorafleet::http
