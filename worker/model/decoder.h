// The one decoder: a model's weights on a back end, and the order of a step's operations.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <vector>

#include "kernels/backend.h"
#include "worker/model/activations.h"
#include "worker/model/weights.h"

namespace lorafleet::worker {

class Decoder {
 public:
  // `backend` made `weights`, and must outlive this. `spec` is the rank's own.
  Decoder(kernels::Backend& backend, const model::ModelSpec& spec, Weights weights);
  // On one rank. Loads the weights from `checkpoint`, or makes random ones if it is null.
  Decoder(kernels::Backend& backend, const model::ModelSpec& spec, const model::Checkpoint* checkpoint)
      : Decoder(backend, spec, load_weights(backend, spec, checkpoint)) {}

  // Frees the weights, and only then loads others, which may have an untied head or biases that the spec
  // lacks. No step may be in flight. If `load` throws, none may run until a later call succeeds.
  void replace_weights(const std::function<Weights()>& load);

  // Starts a step. The back end must have its pool.
  std::unique_ptr<kernels::PendingStep> run(const kernels::Batch& batch);
  // Some rows of the last step, after the final norm. It waits for the device.
  std::vector<float> final_states(Range rows) const { return backend_.read_rows(*rows_.normed, rows); }
  // Tells `listener` of a step's operations, with the head last, and runs none of them.
  void describe(kernels::Operations& listener);
  const Activations& activations() const { return rows_; }
  uint64_t layers_started() const { return layers_started_; }  // From any thread.

 private:
  // What follows a part of a layer.
  struct PartEnd {
    model::NormSite own_norm;  // Of its result, in a model with such norms.
    kernels::Norm next_norm;   // Of the new residual.
    float scale = 1;           // Of the new residual.
  };

  // Leaves each row's final hidden state in `normed`.
  void run_layers(const kernels::Batch* with_images = nullptr);
  // Level 0 takes the place of the embeddings of image tokens, and level i is added before layer i.
  void add_images(const kernels::Batch& batch, int level);
  // Turns those of the logit rows into tokens.
  void run_head();
  void project_logits();
  void embed();
  void make_layer_inputs();
  void run_layer(int layer);

  // These leave their result where the layer's output projection reads it.
  void run_attention(int layer);
  void run_latent_attention(int layer);
  void run_delta_net(int layer);

  void run_mlp(int layer, const PartEnd& end);
  void run_experts(int layer, const PartEnd& end);
  void run_mlp_and_experts(int layer, const PartEnd& end);
  void run_layer_input(int layer, const PartEnd& end);

  // Runs a part's last linear layer, and adds its result to the residual.
  void end_part(int layer, model::Linear linear, const kernels::Rows& in, const PartEnd& end);
  void norm_and_add(int layer, const kernels::Rows& result, const PartEnd& end);
  // Into the linear layer's own rows, which it returns.
  kernels::Rows* project(int layer, model::Linear linear,
                         const kernels::Epilogue& epilogue = kernels::Store{});
  void run_linear(int layer, model::Linear linear, const kernels::Rows& in, const kernels::Epilogue& epilogue,
                  kernels::Rows* out);
  // Routes the rows by `normed`. The caller says what becomes of the experts' result.
  kernels::ExpertsArgs route(int layer);
  kernels::AttentionArgs attention_of(int layer, const kernels::Rows* queries) const;
  // Without weights if the layer has no such norm.
  kernels::Norm norm(int layer, model::NormSite site) const;
  // The norm that a layer starts with; past the last layer, the final one.
  kernels::Norm norm_before(int layer) const;
  kernels::AddAndNorm add_then(int layer, const kernels::Norm& next) const;

  kernels::Backend& backend_;
  kernels::Operations* target_ = &backend_;
  model::ModelSpec spec_;
  std::vector<model::CachePlace> cache_places_;  // By layer.
  Weights weights_;
  std::atomic<uint64_t> layers_started_ = 0;
  Activations rows_;
};

}  // namespace lorafleet::worker
