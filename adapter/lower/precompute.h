// Works out what takes whole matrices or the base's weights, once for all of a node's ranks.
#pragma once

#include "adapter/adapter.h"
#include "adapter/lower/extras.h"

namespace lorafleet::model {

// The pristine weights, in a Checkpoint's shapes. All are unset with dummy weights: their biases are zero,
// and DoRA's gain on them is taken to be 1.
struct PristineWeights {
  std::function<TensorView(int layer, Module module)> weight;
  std::function<TensorView(int layer, Module module)> bias;
  std::function<TensorView(Embedding embedding)> embedding;
};

// DoRA's magnitudes have become gains. Each bias is now its difference from the base's, plus the LoRA's bias.
struct SettledAdapter {
  Adapter adapter;
};

SettledAdapter settle(const ModelSpec& spec, const Adapter& adapter, const PristineWeights& base);

// The place of a module's LoRA among the adapter's targets; -1 if it has none.
int target_of(const Adapter& adapter, const ModuleChange& change);
// The embedding's LoRA as on a matrix [entries, hidden].
LoraMatrices as_on_table(const LoraMatrices& lora);
std::vector<float> floats_of(const TensorView& vector);

}  // namespace lorafleet::model
