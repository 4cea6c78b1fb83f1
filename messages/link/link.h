// One end of one epoch: numbers what it sends, checks what it receives, and watches for silence.
#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "messages/frame.h"

namespace lorafleet::messages {

class Link {
 public:
  using Clock = std::chrono::steady_clock;

  Link(Epoch epoch, std::chrono::milliseconds timeout, Clock::time_point now);

  Epoch epoch() const { return epoch_; }

  Frame stamp(Frame::Body body, Clock::time_point now);
  // Takes a frame of this epoch. Returns why the epoch must end, if it must.
  std::optional<std::string> accept(const Frame& frame, Clock::time_point now);
  // Call it every kTick or so. Returns why the epoch must end, if it must.
  std::optional<std::string> check_silence(Clock::time_point now);
  bool heartbeat_due(Clock::time_point now) const;

  static constexpr std::chrono::milliseconds kTick{50};

 private:
  Epoch epoch_;
  std::chrono::milliseconds timeout_;
  uint64_t sent_ = 0;
  uint64_t received_ = 0;
  Clock::time_point last_sent_;
  Clock::time_point last_heard_;
  Clock::time_point last_checked_;
};

}  // namespace lorafleet::messages
