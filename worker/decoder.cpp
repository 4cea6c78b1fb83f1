// A step, operation by operation. Each norm is the epilogue of the operation before it.
#include "worker/decoder.h"

#include "config/error.h"

namespace lorafleet::worker {

using kernels::RowsKind;
using model::Linear;

namespace {

std::unique_ptr<kernels::Rows> rows_if_any(kernels::Backend& backend, int cols) {
  return cols > 0 ? backend.make_rows(RowsKind::kHidden, cols) : nullptr;
}

}  // namespace

Decoder::Decoder(kernels::Backend& backend, const model::ModelSpec& spec, Weights weights)
    : backend_(backend),
      weights_(std::move(weights)),
      residual_(backend.make_rows(RowsKind::kResidual, spec.hidden)),
      normed_(backend.make_rows(RowsKind::kHidden, spec.hidden)),
      queries_(backend.make_rows(RowsKind::kHidden, spec.heads * spec.head_dim)),
      attended_(backend.make_rows(RowsKind::kHidden, spec.heads * spec.value_dim())),
      inner_(backend.make_rows(RowsKind::kHidden, spec.intermediate)),
      query_latent_(rows_if_any(backend, spec.latent.query_rank)),
      shared_inner_(rows_if_any(backend, spec.experts.shared_intermediate)),
      shared_(rows_if_any(backend, shared_inner_ ? spec.hidden : 0)),
      selected_(backend.make_rows(RowsKind::kSelected, spec.hidden)),
      logits_(backend.make_rows(RowsKind::kLogits, backend.max_vocab())) {}

void Decoder::replace_weights(const std::function<Weights()>& load) {
  backend_.forget_recordings();
  weights_ = {};
  weights_ = load();
}

std::unique_ptr<kernels::PendingStep> Decoder::run(const kernels::Batch& batch) {
  invariant(weights_.tokens != nullptr, "a step runs only with weights");
  backend_.begin_step(batch);
  backend_.run_layers([this] {
    backend_.embed({.tokens = weights_.tokens.get(),
                    .positions = weights_.positions.get(),
                    .residual = residual_.get(),
                    .norm = norm_before(0),
                    .out = normed_.get()});
    for (int index = 0; index < std::ssize(weights_.layers); ++index) run_layer(index);
  });
  if (!batch.logit_rows.empty()) {
    backend_.select_rows(*normed_, *selected_);
    run_linear(0, Linear::kHead, weights_.head, *selected_, kernels::StoreLogits{}, logits_.get());
    backend_.sample(*logits_);
  }
  return backend_.end_step();
}

void Decoder::run_layer(int index) {
  layers_started_.fetch_add(1, std::memory_order_relaxed);
  const LayerWeights& layer = weights_.layers[index];
  layer.latents.matrix ? run_latent_attention(index) : run_attention(index);
  run_linear(index, Linear::kOutput, layer.output, *attended_,
             kernels::AddAndNorm{residual_.get(), layer.mlp_norm.view()}, normed_.get());
  layer.router.matrix ? run_experts(index) : run_mlp(index);
}

void Decoder::run_attention(int index) {
  const LayerWeights& layer = weights_.layers[index];
  run_linear(index, Linear::kQkv, layer.qkv, *normed_,
             kernels::StoreKv{layer.query_norm.get(), layer.key_norm.get()}, queries_.get());
  backend_.attention({.layer = index, .queries = queries_.get(), .out = attended_.get()});
}

void Decoder::run_latent_attention(int index) {
  const LayerWeights& layer = weights_.layers[index];
  run_linear(index, Linear::kLatents, layer.latents, *normed_,
             kernels::StoreLatents{layer.query_norm.get(), layer.key_norm.get()}, query_latent_.get());
  run_linear(index, Linear::kQuery, layer.query, query_latent_ ? *query_latent_ : *normed_, kernels::Store{},
             queries_.get());
  backend_.latent_attention(
      {.layer = index, .queries = queries_.get(), .kv_up = layer.kv_up.matrix.get(), .out = attended_.get()});
}

void Decoder::run_mlp(int index) {
  const LayerWeights& layer = weights_.layers[index];
  run_linear(index, Linear::kGateUp, layer.gate_up, *normed_, kernels::Activate{}, inner_.get());
  run_linear(index, Linear::kDown, layer.down, *inner_,
             kernels::AddAndNorm{residual_.get(), norm_before(index + 1)}, normed_.get());
}

void Decoder::run_experts(int index) {
  const LayerWeights& layer = weights_.layers[index];
  if (shared_) {
    run_linear(index, Linear::kSharedGateUp, layer.gate_up, *normed_, kernels::Activate{},
               shared_inner_.get());
    run_linear(index, Linear::kSharedDown, layer.down, *shared_inner_, kernels::Store{}, shared_.get());
  }
  run_linear(index, Linear::kRouter, layer.router, *normed_, kernels::Route{layer.choice_bias.get()},
             nullptr);
  backend_.experts({.layer = index,
                    .in = normed_.get(),
                    .gate_up = layer.expert_gate_up.matrix.get(),
                    .down = layer.expert_down.matrix.get(),
                    .shared = shared_.get(),
                    .epilogue = {residual_.get(), norm_before(index + 1)},
                    .out = normed_.get()});
}

void Decoder::run_linear(int layer, Linear linear, const LinearWeights& weights, const kernels::Rows& in,
                         const kernels::Epilogue& epilogue, kernels::Rows* out) {
  backend_.linear({.layer = layer,
                   .linear = linear,
                   .in = &in,
                   .weight = weights.matrix.get(),
                   .bias = weights.bias.get(),
                   .epilogue = epilogue,
                   .out = out});
}

kernels::Norm Decoder::norm_before(int index) const {
  return (index < std::ssize(weights_.layers) ? weights_.layers[index].attention_norm : weights_.final_norm)
      .view();
}

}  // namespace lorafleet::worker
