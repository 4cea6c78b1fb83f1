// Paddle's checkpoints of ERNIE 4.5: every matrix is [in, out], and projections that share an input are
// fused.
#pragma once

#include "model/family.h"

namespace lorafleet::model {

inline constexpr std::string_view kPaddleBody = "ernie.";

// `linears` as such a checkpoint has them: qkv_proj, and up_gate_proj, in which the gate comes first.
std::vector<StoredLinear> fused_as_in_paddle(const std::vector<StoredLinear>& linears);

}  // namespace lorafleet::model
