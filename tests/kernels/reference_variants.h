// The weights of a row with adapters, in float64, from the definitions in adapter/adapter.h.
#pragma once

#include <span>

#include "adapter/adapter.h"
#include "adapter/lower/extras.h"
#include "tests/kernels/table.h"

namespace lorafleet::kernels {

// A table with no rows stands for weights that the model lacks.
struct NormWeights {
  Table weight;
  Table bias;
};

struct ModuleWeights {
  Table weight;  // [out, in]
  Table bias;    // [1, out]
};

// table += factor × left right
void add_product(Table& table, double factor, const Table& left, const Table& right);

// Each changes `weights` in place, so that a stack's adapters add up.
void adapt(ModuleWeights& weights, const model::Adapter& adapter, double strength, int layer,
           model::Module module);
void adapt(NormWeights& weights, const model::Adapter& adapter, int layer, model::NormSite site);
void adapt(Table& embedding, const model::EmbeddingChange& change, double strength);

}  // namespace lorafleet::kernels
