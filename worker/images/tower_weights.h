// The tower's and the connectors' weights, held by the tower's back end.
#pragma once

#include "worker/images/views.h"
#include "worker/model/weights.h"

namespace lorafleet::worker {

struct TowerWeights {
  // One for each of the tower's spec. The last has the final norm as its NormSite::kAttention.
  std::vector<LayerWeights> layers;
  std::vector<float> positions;        // [table_side, table_side, hidden]
  std::vector<MergeNorm> merge_norms;  // By layer.
};

// Throws InputError for a tensor that is missing, quantized or of another shape.
TowerWeights load_tower_weights(kernels::Backend& backend, const model::VisionSpec& vision,
                                const model::Checkpoint& checkpoint);

}  // namespace lorafleet::worker
