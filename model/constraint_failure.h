// What a worker reports in place of a token when a request's constraint cannot go on.
#pragma once

#include <string_view>

#include "model/sampling.h"

namespace lorafleet::model {

inline constexpr Token kDeadEnd = -2;
inline constexpr Token kMaskTooSlow = -3;
// This one is no failure. The row's mask was late, so it drew nothing, and runs again after a MaskReady.
inline constexpr Token kMaskPending = -4;

// The message of the request's 400; empty for any other token.
constexpr std::string_view constraint_failure(Token token) {
  if (token == kDeadEnd) return "the constraint allows none of the model's tokens after the text so far";
  if (token == kMaskTooSlow) return "the constraint is too ambiguous: finding its next tokens takes too long";
  return {};
}

}  // namespace lorafleet::model
