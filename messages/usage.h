// The calls of the usage service: see usage.capnp.
#pragma once

#include <algorithm>

#include "messages/decode.h"
#include "messages/usage.gen.h"

namespace lorafleet::messages {

inline constexpr int64_t kHourS = 3600;

inline UsageCounts higher_of(const UsageCounts& a, const UsageCounts& b) {
  return {std::max(a.requests, b.requests), std::max(a.prompt_tokens, b.prompt_tokens),
          std::max(a.cached_tokens, b.cached_tokens), std::max(a.completion_tokens, b.completion_tokens)};
}

}  // namespace lorafleet::messages
