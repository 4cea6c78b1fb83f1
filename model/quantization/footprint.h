// The memory that a model's weights take.
#pragma once

#include "model/spec.h"

namespace lorafleet::model {

// The type in which float weights are kept. 16 bits widen exactly, so float32 products need no wider copy.
inline DType weight_dtype(const ModelSpec& spec, DType computed) {
  return computed == DType::kFloat32 ? spec.stored_dtype : computed;
}

// Of one copy of a module: packed codes, with a float32 scale and a byte for each group of each row.
uint64_t module_bytes(const ModelSpec& spec, int layer, Module module, DType dtype);

// Of the whole model, without the padding that a back end may add.
uint64_t model_bytes(const ModelSpec& spec, DType dtype);

// Latent attention keeps its matrix in another form, and the layers' inputs are made before the first layer.
constexpr bool can_offload(Linear linear) {
  return linear != Linear::kKvUp && linear != Linear::kLayerInputs;
}
uint64_t offloadable_bytes(const ModelSpec& spec, int layer, DType dtype);
// As many as fit `most_bytes`, evenly spread, so that the others compute while these are copied.
std::vector<int> layers_to_offload(const ModelSpec& spec, DType dtype, uint64_t most_bytes);

}  // namespace lorafleet::model
