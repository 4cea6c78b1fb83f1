// The weights of a row with adapters, in float64, from the definitions in adapter/adapter.h.
#pragma once

#include <span>

#include "adapter/adapter.h"
#include "adapter/lower/extras.h"
#include "tests/kernels/table.h"

namespace lorafleet::kernels {

// A table with no rows stands for weights that the model lacks.
struct NormWeights {
  Grid weight;
  Grid bias;
};

struct ModuleWeights {
  Grid weight;  // [out, in]
  Grid bias;    // [1, out]
};

// table += factor × left right
void add_product(Grid& table, double factor, const Grid& left, const Grid& right);

// Each changes `weights` in place, so that a stack's adapters add up.
void adapt(ModuleWeights& weights, const model::Adapter& adapter, double strength, int layer,
           model::Module module);
void adapt(NormWeights& weights, const model::Adapter& adapter, int layer, model::NormSite site);
void adapt(Grid& embedding, const model::EmbeddingChange& change, double strength);

}  // namespace lorafleet::kernels
