// Cuts an adapter down to what one rank holds of it.
#pragma once

#include "adapter/adapter.h"

namespace lorafleet::model {

// Views of the same tensors, with tokens counted from the rank's first; `vocab` stays the whole one. Every
// change is kept, however little is left of it. A magnitude is cut as a bias is: to work out a gain takes the
// whole matrix, so do that first.
Adapter slice_adapter(const ModelSpec& spec, const Adapter& adapter, TpRank tp_rank);

// For each target, whether the adapter replaces its module's weight, to which the LoRA is then added.
std::vector<bool> folded_targets(const ModelSpec& spec, const Adapter& adapter);

}  // namespace lorafleet::model
