// Reads an adapter's LoRAs on the tower for images, and on its connector.
#pragma once

#include "adapter/adapter.h"
#include "adapter/peft/targeting.h"

namespace lorafleet::model {

// Sets the adapter's `tower`, or else its `why_no_images` and a warning. It serves text in either case.
void read_tower_loras(Adapter& adapter, const ModelSpec& spec, std::span<const StoredTensor* const> tensors,
                      const Targeting& targeting);

}  // namespace lorafleet::model
