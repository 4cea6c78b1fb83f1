// A rank's slices of the base model, held by its back end.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "adapter/merge/weights.h"
#include "kernels/backend.h"

namespace lorafleet::worker {

struct LinearWeights {
  std::shared_ptr<kernels::Matrix> matrix;  // A tied head shares the embedding's.
  std::unique_ptr<kernels::Vector> bias;
};

struct NormWeights {
  std::unique_ptr<kernels::Vector> weight;
  std::unique_ptr<kernels::Vector> bias;
};

struct LayerWeights {
  std::map<model::Linear, LinearWeights> linears;  // Those of model::linears_of.
  std::map<model::NormSite, NormWeights> norms;    // All but the final one; empty where the model has none.
  std::unique_ptr<kernels::Vector> choice_bias;    // Or null.
};

struct Weights {
  std::shared_ptr<kernels::Matrix> tokens;
  std::unique_ptr<kernels::Matrix> positions;
  std::vector<LayerWeights> layers;
  NormWeights final_norm;
  LinearWeights head;
};

// The checkpoint's weights with `stack` folded in, or random ones if it is null.
Weights load_weights(kernels::Backend& backend, const model::ModelSpec& spec,
                     const model::Checkpoint* checkpoint, std::vector<model::MergeItem> stack = {},
                     model::TpRank tp_rank = {});

// A rank's random weights in the spec's formats, scaled so that outputs keep their inputs' variance.
std::unique_ptr<kernels::Matrix> make_dummy_matrix(kernels::Backend& backend, const model::ModelSpec& spec,
                                                   int layer, model::Linear linear, uint64_t seed,
                                                   model::TpRank tp_rank = {});

}  // namespace lorafleet::worker
