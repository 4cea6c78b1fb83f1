// A step, operation by operation. Each norm is the epilogue of the operation before it.
#include "worker/decoder.h"

#include "config/error.h"

namespace lorafleet::worker {

using kernels::RowsKind;
using model::Linear;

Decoder::Decoder(kernels::Backend& backend, const model::ModelSpec& spec, Weights weights)
    : backend_(backend),
      weights_(std::move(weights)),
      residual_(backend.make_rows(RowsKind::kResidual, spec.hidden)),
      normed_(backend.make_rows(RowsKind::kHidden, spec.hidden)),
      queries_(backend.make_rows(RowsKind::kHidden, spec.heads * spec.head_dim)),
      attended_(backend.make_rows(RowsKind::kHidden, spec.heads * spec.head_dim)),
      inner_(backend.make_rows(RowsKind::kHidden, spec.intermediate)),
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
    run_linear(0, Linear::kHead, weights_.head, *selected_, kernels::StoreLogits{}, *logits_);
    backend_.sample(*logits_);
  }
  return backend_.end_step();
}

void Decoder::run_layer(int index) {
  layers_started_.fetch_add(1, std::memory_order_relaxed);
  const LayerWeights& layer = weights_.layers[index];
  run_linear(index, Linear::kQkv, layer.qkv, *normed_,
             kernels::StoreKv{layer.query_norm.get(), layer.key_norm.get()}, *queries_);
  backend_.attention({.layer = index, .queries = queries_.get(), .out = attended_.get()});
  run_linear(index, Linear::kOutput, layer.output, *attended_,
             kernels::AddAndNorm{residual_.get(), layer.mlp_norm.view()}, *normed_);
  run_linear(index, Linear::kGateUp, layer.gate_up, *normed_, kernels::Activate{}, *inner_);
  run_linear(index, Linear::kDown, layer.down, *inner_,
             kernels::AddAndNorm{residual_.get(), norm_before(index + 1)}, *normed_);
}

void Decoder::run_linear(int layer, Linear linear, const LinearWeights& weights, const kernels::Rows& in,
                         const kernels::Epilogue& epilogue, kernels::Rows& out) {
  backend_.linear({.layer = layer,
                   .linear = linear,
                   .in = &in,
                   .weight = weights.matrix.get(),
                   .bias = weights.bias.get(),
                   .epilogue = epilogue,
                   .out = &out});
}

kernels::Norm Decoder::norm_before(int index) const {
  return (index < std::ssize(weights_.layers) ? weights_.layers[index].attention_norm : weights_.final_norm)
      .view();
}

}  // namespace lorafleet::worker
