// Turns config.json's rotary settings into frequencies.
#pragma once

#include "base/json.h"
#include "model/spec.h"

namespace lorafleet::model {

struct RopeDefaults {
  double theta = 10000;
  int original_max_positions = 0;             // 0 for the context length.
  bool may_be_partial = false;                // The family obeys partial_rotary_factor.
  bool yarn_means_longrope = false;           // So does "su".
  double rotary_share = 1;                    // Unless there is a partial_rotary_factor.
  std::string_view theta_key = "rope_theta";  // At the config's top level.
  bool must_be_stated = false;                // The family's default scaling is not assumed.
  bool grows_queries = false;                 // The family obeys llama_4_scaling_beta.
};

// Sets spec.rope from spec.head_dim and spec.max_positions, and raises the latter to what YaRN reaches.
// With latent attention, spec.rope.rotary_dim is already set, and YaRN also changes the attention scales.
void read_rope(const Json& config, const RopeDefaults& defaults, ModelSpec& spec);

// For families whose sliding layers rotate otherwise than the full ones, which get spec.second_rope. The
// layers' windows and heads are already set. A rope_scaling is for the full layers alone.
void read_rope_by_layer_type(const Json& config, const RopeDefaults& sliding, const RopeDefaults& full,
                             ModelSpec& spec);

}  // namespace lorafleet::model
