// Turns config.json's rotary settings into frequencies.
#pragma once

#include "model/family.h"
#include "model/formats/json.h"

namespace lorafleet::model {

inline constexpr int kMaxPositions = 1 << 27;

// Sets spec.rope from spec.head_dim and spec.max_positions, and raises the latter to what YaRN reaches.
// With latent attention, spec.rope.rotary_dim is already set, and YaRN also changes the attention scales.
void read_rope(const Json& config, const Family& family, ModelSpec& spec);

}  // namespace lorafleet::model
