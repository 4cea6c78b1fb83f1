// An adapter's LoRAs on experts, and what it cannot do to them.
#pragma once

#include "adapter/adapter.h"
#include "adapter/peft/inventory.h"
#include "adapter/peft/targeting.h"

namespace lorafleet::model {

// Throws InputError if the adapter does more to one of the experts' modules than to give it a plain LoRA.
void check_expert(const SavedModule& module, const Json& config);

// Adds a target for each expert's module in the parameters that target_parameters selects, and returns
// whether any has an effect. Throws InputError unless the config and the tensors agree.
bool add_fused_experts(Adapter& adapter, const ModelSpec& spec, const Inventory& inventory,
                       const Json& config, const Targeting& targeting);

// The paths that target_parameters could name for them.
std::vector<std::string> fused_paths(const ModelSpec& spec);

}  // namespace lorafleet::model
