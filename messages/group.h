// The bodies of a GroupMessage: see group.capnp.
#pragma once

#include "messages/decode.h"
#include "messages/group.gen.h"
#include "messages/steps.gen.h"

namespace lorafleet::messages {

inline GroupMessage wrap(const GroupJoin& join) { return {encode(join)}; }
inline GroupMessage wrap(const GroupAnswer& answer) { return {encode(answer)}; }

}  // namespace lorafleet::messages
