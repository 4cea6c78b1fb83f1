// The memory that a model's weights take.
#pragma once

#include "model/spec.h"

namespace lorafleet::model {

// Of one copy of a module: packed codes, with a float32 scale and a byte for each group of each row.
uint64_t module_bytes(const ModelSpec& spec, int layer, Module module, DType dtype);

// Of the whole model, without the padding that a back end may add.
uint64_t model_bytes(const ModelSpec& spec, DType dtype);

}  // namespace lorafleet::model
