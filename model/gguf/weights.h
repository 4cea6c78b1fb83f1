// Takes a model's weights from GGUF files, as transformers would have them.
#pragma once

#include "model/checkpoint_tensors.h"

namespace lorafleet::model {

// `stored` outlives the result. Throws InputError, naming a missing, unexplained or wrong-shaped tensor.
CheckpointTensors take_gguf_weights(std::span<const StoredTensor> stored, const ModelSpec& spec,
                                    WeightPart part);

}  // namespace lorafleet::model
