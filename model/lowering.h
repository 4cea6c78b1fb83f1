// Restates an adapter as what a back end computes.
#pragma once

#include "model/adapter.h"

namespace lorafleet::model {

// All that the adapter takes of a pool. It reads no weights, and is the same for every type and back end.
AdapterLayout layout_of(const ModelSpec& spec, const Adapter& adapter, TpRank tp_rank = {});

}  // namespace lorafleet::model
