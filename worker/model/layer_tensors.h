// A layer's small tensors as a rank's operations take them.
#pragma once

#include <vector>

#include "model/checkpoint.h"
#include "model/sharding.h"

namespace lorafleet::worker {

// Without a checkpoint the values are made up. It is empty if another rank brings this tensor's share.
std::vector<float> rank_values_of(const model::ModelSpec& spec, const model::Checkpoint* checkpoint,
                                  int layer, model::LayerTensor tensor, model::TpRank tp_rank);

}  // namespace lorafleet::worker
