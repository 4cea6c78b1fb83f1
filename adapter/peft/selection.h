// Marks what a config does to each module: a LoRA, a private copy, or trainable tokens.
#pragma once

#include "adapter/peft/base_weights.h"
#include "adapter/peft/targeting.h"

namespace lorafleet::model {

// What the head shares with the token embedding, on a base that ties them. By default it shares nothing.
struct Ties {
  bool copies = false;
  bool loras = false;
  bool token_rows = false;
};

// Sets each module's has_lora, is_saved and tokens. Throws InputError for settings that contradict each
// other.
Ties select_modules(const WeightNames& names, Inventory& inventory, const Json& config,
                    const Targeting& targeting, const BaseWeights& base);

}  // namespace lorafleet::model
