// Reads what config.json says of experts and of latent attention.
#pragma once

#include "model/family.h"
#include "model/formats/json.h"

namespace lorafleet::model {

// Both come after the spec's common sizes, and do nothing for a family that has no such part.
void read_experts(const Json& config, const Family& family, ModelSpec& spec);
// Sets the heads' sizes, the rotary one too, and the biases.
void read_latent_attention(const Json& config, const Family& family, ModelSpec& spec);

}  // namespace lorafleet::model
