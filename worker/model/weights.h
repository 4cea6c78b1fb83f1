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
  std::map<model::NormSite, NormWeights> norms;    // Those of model::norms_of.
  // Those of model::tensors_of that operations take apart from a linear layer, as they take them.
  std::map<model::LayerTensor, std::unique_ptr<kernels::Vector>> tensors;
  float scale = 1;  // LayerTensor::kLayerScale.

  // Null if the layer has none.
  const kernels::Vector* find(model::LayerTensor tensor) const {
    const auto found = tensors.find(tensor);
    return found == tensors.end() ? nullptr : found->second.get();
  }
};

struct Weights {
  std::shared_ptr<kernels::Matrix> tokens;
  std::unique_ptr<kernels::Matrix> positions;
  std::unique_ptr<kernels::Matrix> layer_inputs;  // Their table; or null.
  std::vector<LayerWeights> layers;
  NormWeights final_norm;
  LinearWeights head;
};

// The checkpoint's weights with `stack` folded in, or random ones if it is null.
Weights load_weights(kernels::Backend& backend, const model::ModelSpec& spec,
                     const model::Checkpoint* checkpoint, std::vector<model::MergeItem> stack = {},
                     model::TpRank tp_rank = {}, std::span<const int> offloaded_layers = {});

// A rank's random weights in the spec's formats, scaled so that outputs keep their inputs' variance.
std::unique_ptr<kernels::Matrix> make_dummy_matrix(kernels::Backend& backend, const model::ModelSpec& spec,
                                                   int layer, model::Linear linear, uint64_t seed,
                                                   model::TpRank tp_rank = {});

}  // namespace lorafleet::worker
