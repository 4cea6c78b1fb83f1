// Reads one module's LoRA: its two matrices, and the vectors of DoRA and of lora_bias.
#pragma once

#include <optional>

#include "adapter/adapter.h"
#include "adapter/peft/inventory.h"
#include "adapter/peft/targeting.h"

namespace lorafleet::model {

struct SavedLora {
  LoraMatrices matrices;
  float scale = 0;
  std::optional<TensorView> lora_bias;
  std::optional<TensorView> magnitude;
  bool has_effect = false;

  int lora_rank() const { return static_cast<int>(matrices.a.rows); }
};

// Empty for a module without one. `tied`, if given, is the other end of the model: its matrices, transposed,
// serve a module that has none. Throws InputError unless the config and the tensors agree.
std::optional<SavedLora> read_lora(const SavedModule& module, const SavedModule* tied, const Json& config,
                                   const Targeting& targeting);

}  // namespace lorafleet::model
