// Restates an adapter as what a back end computes: LoRA on linear layers, and the arrays of model/arrays.h.
#pragma once

#include "model/adapter.h"
#include "model/arrays.h"

namespace lorafleet::model {

// All that the adapter takes of a pool. It reads no weights, and is the same for every type and back end.
// An adapter with arrays has a max_groups of at least 1, so that a step's budget bounds those too.
AdapterLayout layout_of(const ModelSpec& spec, const Adapter& adapter, TpRank tp_rank = {});

// The pristine weights, in a Checkpoint's shapes. All are unset with dummy weights: their biases are zero,
// and DoRA's gain on them is taken to be 1.
struct BaseWeights {
  std::function<TensorView(int layer, Module module)> weight;
  std::function<TensorView(int layer, Module module)> bias;
  std::function<TensorView(Embedding embedding)> embedding;
};

// Its views point into the adapter's files or `storage`, so it is moved and never copied.
struct LoweredAdapter {
  AdapterLayout layout;
  std::vector<LoraMatrices> matrices;  // One for each of the layout's targets, with DoRA's gain in B.
  AdapterArrays arrays;
  std::vector<std::unique_ptr<float[]>> storage;
};

// Throws InputError if a value of the arrays is not finite in `dtype`.
LoweredAdapter lower(const ModelSpec& spec, const Adapter& adapter, const BaseWeights& base, DType dtype);

}  // namespace lorafleet::model
