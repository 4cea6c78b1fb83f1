// A step, operation by operation. Each norm is the epilogue of the operation before it.
#include "worker/model/decoder.h"

#include "base/error.h"

namespace lorafleet::worker {

using kernels::RowsKind;
using model::Linear;
using model::NormSite;

namespace {

std::unique_ptr<kernels::Rows> rows_if_any(kernels::Backend& backend, int cols) {
  return cols > 0 ? backend.make_rows(RowsKind::kHidden, cols) : nullptr;
}

}  // namespace

Decoder::Decoder(kernels::Backend& backend, const model::ModelSpec& spec, Weights weights)
    : backend_(backend),
      spec_(spec),
      cache_places_(cache_layout(spec).places),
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
  backend_.run_layers([this] { run_layers(); });
  if (!batch.logit_rows.empty()) run_head();
  return backend_.end_step();
}

void Decoder::run_layers() {
  backend_.embed({.tokens = weights_.tokens.get(),
                  .positions = weights_.positions.get(),
                  .residual = residual_.get(),
                  .norm = norm_before(0),
                  .out = normed_.get(),
                  .multiplier = spec_.embedding_multiplier});
  for (int layer = 0; layer < spec_.layer_count(); ++layer) {
    layers_started_.fetch_add(1, std::memory_order_relaxed);
    switch (spec_.layers[layer].mixer) {
      case model::Mixer::kAttention:
        run_attention(layer);
        break;
      case model::Mixer::kLatentAttention:
        run_latent_attention(layer);
        break;
    }
    run_linear(layer, Linear::kOutput, *attended_, add_then(layer, norm(layer, NormSite::kMlp)),
               normed_.get());
    spec_.layers[layer].has_experts() ? run_experts(layer) : run_mlp(layer);
  }
}

void Decoder::run_head() {
  backend_.select_rows(*normed_, *selected_);
  run_linear(0, Linear::kHead, *selected_, kernels::StoreLogits{spec_.logit_multiplier}, logits_.get());
  backend_.sample(*logits_);
}

void Decoder::run_attention(int layer) {
  run_linear(
      layer, Linear::kQkv, *normed_,
      kernels::StoreKv{norm(layer, NormSite::kQuery), norm(layer, NormSite::kKey), cache_places_[layer]},
      queries_.get());
  backend_.attention(attention_of(layer));
}

void Decoder::run_latent_attention(int layer) {
  run_linear(
      layer, Linear::kLatents, *normed_,
      kernels::StoreLatents{norm(layer, NormSite::kQuery), norm(layer, NormSite::kKey), cache_places_[layer]},
      query_latent_.get());
  run_linear(layer, Linear::kQuery, query_latent_ ? *query_latent_ : *normed_, kernels::Store{},
             queries_.get());
  backend_.latent_attention({.layer = layer,
                             .linear = Linear::kKvUp,
                             .kv_up = weights_.layers[layer].linears.at(Linear::kKvUp).matrix.get(),
                             .attention = attention_of(layer)});
}

void Decoder::run_mlp(int layer) {
  run_linear(layer, Linear::kGateUp, *normed_, kernels::Activate{spec_.activation}, inner_.get());
  run_linear(layer, Linear::kDown, *inner_, add_then(layer, norm_before(layer + 1)), normed_.get());
}

void Decoder::run_experts(int layer) {
  const LayerWeights& weights = weights_.layers[layer];
  const auto of_experts = [&](Linear linear) {
    return kernels::ExpertMatrix{linear, weights.linears.at(linear).matrix.get()};
  };
  if (shared_) {
    run_linear(layer, Linear::kSharedGateUp, *normed_, kernels::Activate{spec_.activation},
               shared_inner_.get());
    run_linear(layer, Linear::kSharedDown, *shared_inner_, kernels::Store{}, shared_.get());
  }
  run_linear(layer, Linear::kRouter, *normed_, kernels::Route{weights.choice_bias.get()}, nullptr);
  backend_.experts({.layer = layer,
                    .in = normed_.get(),
                    .gate_up = of_experts(Linear::kExpertGateUp),
                    .down = of_experts(Linear::kExpertDown),
                    .activation = spec_.activation,
                    .shared = shared_.get(),
                    .epilogue = add_then(layer, norm_before(layer + 1)),
                    .out = normed_.get()});
}

void Decoder::run_linear(int layer, Linear linear, const kernels::Rows& in, const kernels::Epilogue& epilogue,
                         kernels::Rows* out) {
  const LinearWeights& weights =
      linear == Linear::kHead ? weights_.head : weights_.layers[layer].linears.at(linear);
  backend_.linear({.layer = layer,
                   .linear = linear,
                   .in = &in,
                   .weight = weights.matrix.get(),
                   .bias = weights.bias.get(),
                   .epilogue = epilogue,
                   .out = out});
}

kernels::AttentionArgs Decoder::attention_of(int layer) const {
  return {.cache = cache_places_[layer],
          .window = spec_.layers[layer].window,
          .scale = spec_.layers[layer].attention_scale,
          .queries = queries_.get(),
          .out = attended_.get()};
}

kernels::Norm Decoder::norm(int layer, NormSite site) const {
  const NormWeights& weights =
      site == NormSite::kFinal ? weights_.final_norm : weights_.layers[layer].norms.at(site);
  return kernels::norm_at(spec_, layer, site, weights.weight.get(), weights.bias.get());
}

kernels::Norm Decoder::norm_before(int layer) const {
  return layer < spec_.layer_count() ? norm(layer, NormSite::kAttention) : norm(0, NormSite::kFinal);
}

kernels::AddAndNorm Decoder::add_then(int layer, const kernels::Norm& next) const {
  return {residual_.get(), next, spec_.layers[layer].residual_multiplier};
}

}  // namespace lorafleet::worker
