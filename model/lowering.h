// Restates an adapter as what a back end computes: LoRA on linear layers, and the arrays of model/arrays.h.
#pragma once

#include "model/adapter.h"
#include "model/arrays.h"
#include "model/settling.h"
#include "model/split_tiles.h"

namespace lorafleet::model {

// All that the adapter takes of a rank's pool. It reads no weights, and is the same for every type and back
// end. An adapter with arrays has a max_groups of at least 1, so that a step's budget bounds those too.
AdapterLayout layout_of(const ModelSpec& spec, const Adapter& adapter, TpRank tp_rank = {});

// The most that layout_of gives any rank.
int tiles_of(const ModelSpec& spec, const Adapter& adapter, Split split);
// The same for every split of the model over two ranks or more.
std::vector<SplitTiles> split_tiles_of(const ModelSpec& spec, const Adapter& adapter);

// Its views point into the adapter's files or `storage`.
struct LoweredAdapter {
  AdapterLayout layout;
  std::vector<LoraMatrices> matrices;  // One for each of the layout's targets, with DoRA's gain in B.
  AdapterArrays arrays;
  std::shared_ptr<const void> storage;
};

// Throws InputError if a value of the arrays is not finite in `dtype`.
LoweredAdapter lower(const ModelSpec& spec, const SettledAdapter& settled, DType dtype, TpRank tp_rank);

inline LoweredAdapter lower(const ModelSpec& spec, const Adapter& adapter, const BaseWeights& base,
                            DType dtype) {
  return lower(spec, settle(spec, adapter, base), dtype, {});
}

}  // namespace lorafleet::model
