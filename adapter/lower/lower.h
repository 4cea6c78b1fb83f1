// Restates an adapter as what a back end computes: LoRA on linear layers, and the extras of
// adapter/lower/extras.h.
#pragma once

#include "adapter/adapter.h"
#include "adapter/lower/extras.h"
#include "adapter/lower/precompute.h"
#include "model/split_tiles.h"

namespace lorafleet::model {

// All that the adapter takes of a rank's pool. It reads no weights, and is the same for every type and back
// end. An adapter with extras has a max_groups of at least 1, so that a step's budget bounds those too.
AdapterLayout layout_of(const ModelSpec& spec, const Adapter& adapter, TpRank tp_rank = {});

// The most that layout_of gives any rank. A classifier's head and the tower's LoRAs wait in host memory, and
// count here too, so that the pool bounds them.
int tiles_of(const ModelSpec& spec, const Adapter& adapter, Split split);
// The same for every split of the model over two ranks or more.
std::vector<SplitTiles> split_tiles_of(const ModelSpec& spec, const Adapter& adapter);

// Its views point into the adapter's files or `storage`.
struct LoweredAdapter {
  AdapterLayout layout;
  std::vector<LoraMatrices> matrices;  // One for each of the layout's targets, with DoRA's gain in B.
  AdapterExtras extras;
  std::shared_ptr<const void> storage;
};

// Throws InputError if a value of the extras is not finite in `dtype`.
LoweredAdapter lower(const ModelSpec& spec, const SettledAdapter& settled, DType dtype, TpRank tp_rank);

inline LoweredAdapter lower(const ModelSpec& spec, const Adapter& adapter, const PristineWeights& base,
                            DType dtype) {
  return lower(spec, settle(spec, adapter, base), dtype, {});
}

}  // namespace lorafleet::model
