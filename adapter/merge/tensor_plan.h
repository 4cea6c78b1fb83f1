// The tensors that transformers expects of a merged model, under the family's names and in its storage.
#pragma once

#include <vector>

#include "adapter/merge/shards.h"
#include "adapter/merge/weights.h"

namespace lorafleet::model {

// The plan refers to all three.
std::vector<PlannedTensor> plan_tensors(const ModelSpec& merged, const Checkpoint& base,
                                        const MergedWeights& weights);

}  // namespace lorafleet::model
