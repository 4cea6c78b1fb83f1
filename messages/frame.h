// What crosses a socket: a message or a word of the link's own, with its epoch and number.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "messages/message.h"

namespace lorafleet::messages {

// Peers whose versions are at most one apart work together: the newer sends nothing that the older lacks.
inline constexpr uint32_t kProtocolVersion = 3;

// The scheduler's first one in an epoch answers a Hello, and tells the peer that epoch.
struct Heartbeat {
  bool operator==(const Heartbeat&) const = default;
};

// Asks for an epoch. This and a Refusal belong to none, and have no number.
struct Hello {
  uint32_t protocol = kProtocolVersion;
  PeerKind kind = PeerKind::kGateway;
  std::string fingerprint;
  std::vector<float> weights;  // A sample, from a worker that has read any.
  bool operator==(const Hello&) const = default;
};

struct Refusal {
  std::string reason;
  bool operator==(const Refusal&) const = default;
};

// Ends the frame's epoch, whatever its number.
struct Goodbye {
  std::string reason;
  bool operator==(const Goodbye&) const = default;
};

// The reason that a peer gives when it leaves on purpose.
inline constexpr const char* kShutDown = "it shut down";

struct Frame {
  using Body = std::variant<Heartbeat, Hello, Refusal, Goodbye, Message>;

  Epoch epoch = {};
  uint64_t number = 0;  // From 0 in each epoch and direction.
  Body body;
  uint32_t protocol = kProtocolVersion;  // The sender's.
  bool operator==(const Frame&) const = default;
};

std::string encode(const Frame& frame);
// Nothing if the bytes are not a frame.
std::optional<Frame> decode(std::string_view bytes);

}  // namespace lorafleet::messages
