// Works out what takes whole matrices or the base's weights, once for all of a node's ranks.
#pragma once

#include "model/adapter.h"
#include "model/arrays.h"

namespace lorafleet::model {

// The pristine weights, in a Checkpoint's shapes. All are unset with dummy weights: their biases are zero,
// and DoRA's gain on them is taken to be 1.
struct BaseWeights {
  std::function<TensorView(int layer, Module module)> weight;
  std::function<TensorView(int layer, Module module)> bias;
  std::function<TensorView(Embedding embedding)> embedding;
};

// Each magnitude has become its gain, and each bias the shift from the base's, with the LoRA's bias in it.
struct SettledAdapter {
  Adapter adapter;
};

SettledAdapter settle(const ModelSpec& spec, const Adapter& adapter, const BaseWeights& base);

// The place of a module's LoRA among the adapter's targets; -1 if it has none.
int target_of(const Adapter& adapter, const ModuleChange& change);
// The embedding's LoRA as on a matrix [entries, hidden].
LoraMatrices as_on_table(const LoraMatrices& lora);
std::vector<float> floats_of(const TensorView& vector);

}  // namespace lorafleet::model
