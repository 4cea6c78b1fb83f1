// The one decoder: a model's weights on a back end, and the order of a step's operations.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <vector>

#include "kernels/backend.h"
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
  uint64_t layers_started() const { return layers_started_; }  // From any thread.

 private:
  // Leaves each row's final hidden state in `normed_`.
  void run_layers();
  // Turns those of the logit rows into tokens.
  void run_head();

  void run_attention(int layer);
  void run_latent_attention(int layer);
  void run_mlp(int layer);
  void run_experts(int layer);
  void run_linear(int layer, model::Linear linear, const kernels::Rows& in, const kernels::Epilogue& epilogue,
                  kernels::Rows* out);
  kernels::AttentionArgs attention_of(int layer) const;
  kernels::Norm norm(int layer, model::NormSite site) const;
  // The norm that a layer starts with; past the last layer, the final one.
  kernels::Norm norm_before(int layer) const;
  kernels::AddAndNorm add_then(int layer, const kernels::Norm& next) const;

  kernels::Backend& backend_;
  model::ModelSpec spec_;
  std::vector<model::CachePlace> cache_places_;  // By layer.
  Weights weights_;
  std::atomic<uint64_t> layers_started_ = 0;
  std::unique_ptr<kernels::Rows> residual_;  // [rows, hidden]
  std::unique_ptr<kernels::Rows> normed_;    // [rows, hidden]
  std::unique_ptr<kernels::Rows> queries_;   // [rows, heads × head_dim]
  std::unique_ptr<kernels::Rows> attended_;  // [rows, heads × value_dim]
  std::unique_ptr<kernels::Rows> inner_;     // [rows, intermediate]
  // These three are null in a model without such a part.
  std::unique_ptr<kernels::Rows> query_latent_;  // [rows, query_rank]
  std::unique_ptr<kernels::Rows> shared_inner_;  // [rows, shared_intermediate]
  std::unique_ptr<kernels::Rows> shared_;        // [rows, hidden]
  std::unique_ptr<kernels::Rows> selected_;      // [logit rows, hidden]
  std::unique_ptr<kernels::Rows> logits_;        // [logit rows, max_vocab]
};

}  // namespace lorafleet::worker
