// A rank's slices of the base model, held by its back end.
#pragma once

#include <memory>
#include <vector>

#include "kernels/backend.h"
#include "model/merge.h"

namespace lorafleet::worker {

struct LinearWeights {
  std::shared_ptr<kernels::Matrix> matrix;  // A tied head shares the embedding's.
  std::unique_ptr<kernels::Vector> bias;
};

struct NormWeights {
  std::unique_ptr<kernels::Vector> weight;
  std::unique_ptr<kernels::Vector> bias;

  kernels::Norm view() const { return {weight.get(), bias.get()}; }
};

// What the spec lacks is null.
struct LayerWeights {
  NormWeights attention_norm;
  LinearWeights qkv;
  LinearWeights latents;
  LinearWeights query;
  LinearWeights kv_up;
  std::unique_ptr<kernels::Vector> query_norm;
  std::unique_ptr<kernels::Vector> key_norm;
  LinearWeights output;
  NormWeights mlp_norm;
  LinearWeights gate_up;  // These two are the shared expert's, in a layer with a router.
  LinearWeights down;
  LinearWeights router;
  std::unique_ptr<kernels::Vector> choice_bias;
  LinearWeights expert_gate_up;
  LinearWeights expert_down;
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
