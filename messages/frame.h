// Everything that a link carries: see frame.capnp.
#pragma once

#include "messages/catalog.h"
#include "messages/decode.h"
#include "messages/frame.gen.h"

namespace lorafleet::messages {

// The scheduler admits only peers of its own version. A scheduler of version 3 also admits 4, so that is
// skipped.
inline constexpr uint32_t kProtocolVersion = 5;

// The reason that a peer gives when it leaves on purpose.
inline constexpr const char* kShutDown = "it shut down";

}  // namespace lorafleet::messages
