// Numbering and silence on one link.
#include "messages/link/link.h"

#include <fmt/format.h>

#include <algorithm>

namespace lorafleet::messages {
namespace {

// A send to a closed socket fails, so this also bounds how long a killed peer goes unnoticed.
constexpr std::chrono::milliseconds kLongestHeartbeat{200};

}  // namespace

Link::Link(Epoch epoch, std::chrono::milliseconds timeout, Clock::time_point now)
    : epoch_(epoch), timeout_(timeout), last_sent_(now), last_heard_(now), last_checked_(now) {}

Frame Link::stamp(Frame::Body body, Clock::time_point now) {
  last_sent_ = now;
  return {.epoch = epoch_, .number = sent_++, .body = std::move(body)};
}

std::optional<std::string> Link::accept(const Frame& frame, Clock::time_point now) {
  if (const auto* goodbye = std::get_if<Goodbye>(&frame.body)) return goodbye->reason;
  if (frame.number != received_)
    return fmt::format("message {} came in place of {}", frame.number, received_);
  ++received_;
  last_heard_ = now;
  return std::nullopt;
}

std::optional<std::string> Link::check_silence(Clock::time_point now) {
  // If this process was the one that stood still, the peer gets a whole timeout to be heard.
  if (now - last_checked_ > std::max(timeout_ / 2, 2 * kTick)) last_heard_ = now;
  last_checked_ = now;
  if (now - last_heard_ <= timeout_) return std::nullopt;
  return fmt::format("silent for {} ms", timeout_.count());
}

bool Link::heartbeat_due(Clock::time_point now) const {
  return now - last_sent_ >= std::min(timeout_ / 4, kLongestHeartbeat);
}

}  // namespace lorafleet::messages
