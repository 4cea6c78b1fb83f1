// What a peer of the protocol version before this one may be sent.
#pragma once

#include <optional>

#include "messages/message.h"

namespace lorafleet::messages {

// Nothing if the peer lacks the message. Fields that it lacks need no care, unless passing over them is
// wrong.
std::optional<Message> for_protocol(uint32_t protocol, Message message);

}  // namespace lorafleet::messages
