// Turns config.json's rotary settings into frequencies.
#pragma once

#include "base/json.h"
#include "model/spec.h"

namespace lorafleet::model {

struct RopeDefaults {
  double theta = 10000;
  int original_max_positions = 0;    // 0 for the context length.
  bool may_be_partial = false;       // The family obeys partial_rotary_factor.
  bool yarn_means_longrope = false;  // So does "su".
};

// Sets spec.rope from spec.head_dim and spec.max_positions, and raises the latter to what YaRN reaches.
// With latent attention, spec.rope.rotary_dim is already set, and YaRN also changes the attention scales.
void read_rope(const Json& config, const RopeDefaults& defaults, ModelSpec& spec);

}  // namespace lorafleet::model
