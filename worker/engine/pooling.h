// Sums final hidden states for embeddings, and takes them through a classifier's head.
#pragma once

#include "worker/adapters/host_parts.h"
#include "worker/model/decoder.h"

namespace lorafleet::worker {

struct PooledRun {
  int run = 0;  // Among the step's.
  Range rows;
  int first_weight = 0;  // Each later row weighs one more. With 0, all weigh 1.
  ClassifierHead classifier;
};

ClassifierHead head_of(const TensorView& weights);

// A run that classifies has its adapter's head, or else the base's.
std::vector<PooledRun> plan_pooling(const messages::Step& step, const ResidentParts& residents,
                                    const ClassifierHead& of_base);

// For the step that the decoder ran last.
std::vector<float> pool_run(const Decoder& decoder, const PooledRun& run);

}  // namespace lorafleet::worker
