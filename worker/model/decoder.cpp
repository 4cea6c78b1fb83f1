// A step, operation by operation. Where it can be, a norm is the epilogue of the operation before it.
#include "worker/model/decoder.h"

#include <cmath>
#include <numbers>

#include "base/error.h"
#include "model/vision/spec.h"

namespace lorafleet::worker {

using kernels::Columns;
using model::LayerTensor;
using model::Linear;
using model::NormSite;

Decoder::Decoder(kernels::Backend& backend, const model::ModelSpec& spec, Weights weights)
    : backend_(backend),
      spec_(spec),
      cache_places_(cache_layout(spec).places),
      weights_(std::move(weights)),
      rows_(backend, spec) {}

void Decoder::replace_weights(const std::function<Weights()>& load) {
  backend_.forget_recordings();
  weights_ = {};
  weights_ = load();
}

std::unique_ptr<kernels::PendingStep> Decoder::run(const kernels::Batch& batch) {
  invariant(weights_.tokens != nullptr, "a step runs only with weights");
  backend_.begin_step(batch);
  // A recording cannot hold the copies of images' features.
  batch.images.empty() ? backend_.run_layers([this] { run_layers(); }) : run_layers(&batch);
  if (!batch.logit_rows.empty()) run_head();
  return backend_.end_step();
}

void Decoder::run_layers(const kernels::Batch* with_images) {
  embed();
  if (with_images != nullptr) add_images(*with_images, 0);
  for (int layer = 0; layer < spec_.layer_count(); ++layer) {
    layers_started_.fetch_add(1, std::memory_order_relaxed);
    run_layer(layer);
    if (with_images != nullptr && layer + 1 < spec_.vision->levels()) add_images(*with_images, layer + 1);
  }
}

void Decoder::add_images(const kernels::Batch& batch, int level) {
  const size_t hidden = spec_.hidden;
  std::vector<float> features(batch.rows * hidden);
  std::vector<float> is_text(batch.rows, 1);
  for (const kernels::ImageRows& image : batch.images) {
    for (int row = 0; row < image.rows; ++row) {
      std::copy_n(image.features.get() + (row * spec_.vision->levels() + level) * hidden, hidden,
                  &features[(image.first_row + row) * hidden]);
      is_text[image.first_row + row] = 0;
    }
  }
  backend_.write_rows(*rows_.features, features);
  if (level == 0) backend_.write_rows(*rows_.is_text, is_text);
  target_->combine({.in = {rows_.residual.get()},
                    .gate = {level == 0 ? rows_.is_text.get() : nullptr, kernels::kFirstColumnForAll},
                    .activation = model::Activation::kRelu,
                    .added = rows_.features.get(),
                    .out = rows_.residual.get(),
                    .next_norm = norm_before(level),
                    .normed = rows_.normed.get()});
}

void Decoder::run_head() {
  backend_.select_rows(*rows_.normed, *rows_.selected);
  project_logits();
  backend_.sample(*rows_.logits);
}

void Decoder::project_logits() {
  run_linear(0, Linear::kHead, *rows_.selected, kernels::StoreLogits{spec_.logit_multiplier, spec_.logit_cap},
             rows_.logits.get());
}

void Decoder::describe(kernels::Operations& listener) {
  target_ = &listener;
  run_layers();
  project_logits();
  target_ = &backend_;
}

void Decoder::embed() {
  target_->embed({.tokens = weights_.tokens.get(),
                  .positions = weights_.positions.get(),
                  .residual = rows_.residual.get(),
                  .norm = norm_before(0),
                  .out = spec_.norms_before ? rows_.normed.get() : nullptr,
                  .multiplier = spec_.embedding_multiplier});
  if (!spec_.norms_before) target_->combine({.in = {rows_.residual.get()}, .out = rows_.normed.get()});
  if (spec_.layer_input > 0) make_layer_inputs();
}

void Decoder::make_layer_inputs() {
  constexpr float kShare = 1 / std::numbers::sqrt2_v<float>;  // Of each of the two sources.
  kernels::Rows* inputs = rows_.out_of(Linear::kLayerInputs);
  target_->embed({.tokens = weights_.layer_inputs.get(),
                  .residual = rows_.looked_up.get(),
                  .multiplier = std::sqrt(static_cast<float>(spec_.layer_input)),
                  .adapted = false});
  target_->combine({.in = {rows_.residual.get()}, .out = rows_.part.get()});
  run_linear(0, Linear::kLayerInputs, *rows_.part, kernels::Store{}, inputs);
  target_->combine({.in = {inputs},
                    .norm = norm(0, NormSite::kLayerInputs),
                    .norm_cols = spec_.layer_input,
                    .multiplier = kShare,
                    .added = rows_.looked_up.get(),
                    .added_multiplier = kShare,
                    .out = inputs});
}

void Decoder::run_layer(int layer) {
  const model::LayerSpec& own = spec_.layers[layer];
  switch (own.mixer) {
    case model::Mixer::kAttention:
      run_attention(layer);
      break;
    case model::Mixer::kLatentAttention:
      run_latent_attention(layer);
      break;
    case model::Mixer::kDeltaNet:
      run_delta_net(layer);
      break;
  }
  end_part(layer, own.output(), *rows_.mixed_for(own.output()),
           {NormSite::kAfterAttention, norm(layer, NormSite::kMlp)});

  const bool has_input = spec_.layer_input > 0;
  const PartEnd last = {has_input ? NormSite::kAfterLayerInput : NormSite::kAfterMlp, norm_before(layer + 1),
                        weights_.layers[layer].scale};
  const PartEnd end = has_input ? PartEnd{NormSite::kAfterMlp} : last;
  switch (own.feed_forward) {
    case model::FeedForward::kMlp:
      run_mlp(layer, end);
      break;
    case model::FeedForward::kExperts:
      run_experts(layer, end);
      break;
    case model::FeedForward::kMlpAndExperts:
      run_mlp_and_experts(layer, end);
      break;
  }
  if (has_input) run_layer_input(layer, last);
}

void Decoder::run_attention(int layer) {
  const model::LayerSpec& own = spec_.layers[layer];
  const kernels::Rows* queries =
      project(layer, own.qkv(),
              kernels::StoreKv{norm(layer, own.wide_heads ? NormSite::kWideQuery : NormSite::kQuery),
                               norm(layer, own.wide_heads ? NormSite::kWideKey : NormSite::kKey),
                               cache_places_[layer], own.rotation, rows_.gates.get()});
  const kernels::AttentionArgs attention = attention_of(layer, queries);
  target_->attention(attention);
  if (rows_.gates)
    target_->combine({.in = {attention.out}, .gate = {rows_.gates.get()}, .out = attention.out});
}

void Decoder::run_latent_attention(int layer) {
  const kernels::Rows* query_latent =
      project(layer, Linear::kLatents,
              kernels::StoreLatents{norm(layer, NormSite::kQuery), norm(layer, NormSite::kKey),
                                    cache_places_[layer]});
  kernels::Rows* queries = rows_.out_of(Linear::kQuery);
  run_linear(layer, Linear::kQuery, query_latent != nullptr ? *query_latent : *rows_.normed, kernels::Store{},
             queries);
  target_->latent_attention({.layer = layer,
                             .linear = Linear::kKvUp,
                             .kv_up = weights_.layers[layer].linears.at(Linear::kKvUp).matrix.get(),
                             .attention = attention_of(layer, queries)});
}

void Decoder::run_delta_net(int layer) {
  const model::DeltaNet& delta = spec_.delta;
  const LayerWeights& weights = weights_.layers[layer];
  kernels::DeltaNetArgs args = {.cache = cache_places_[layer],
                                .convolution = weights.find(LayerTensor::kConvolution),
                                .rates = weights.find(LayerTensor::kDecayRates),
                                .decay_bias = weights.find(LayerTensor::kDecayBias),
                                .out = rows_.mixed_for(Linear::kDeltaOutput)};
  Columns gates;
  if (delta.fused) {
    const kernels::Rows* all = project(layer, Linear::kDeltaFused);
    const int values = delta.group() * delta.value_dim;
    const int stride = delta.channels() + values;
    args.queries = {all, {0, delta.key_dim, stride}};
    args.keys = {all, {delta.key_dim, delta.key_dim, stride}};
    args.values = {all, {2 * delta.key_dim, values, stride}};
    gates = {all, {delta.channels(), values, stride}};
    args.writes = {all, {delta.key_heads * stride, delta.group(), 2 * delta.group()}};
    args.decays = {all, {delta.key_heads * stride + delta.group(), delta.group(), 2 * delta.group()}};
  } else {
    const int keys = delta.key_heads * delta.key_dim;
    args.queries = {project(layer, Linear::kDeltaQkv)};
    args.keys = {args.queries.rows, {keys}};
    args.values = {args.queries.rows, {2 * keys}};
    gates = {project(layer, Linear::kDeltaGateWrite)};
    args.writes = {gates.rows, {delta.value_heads * delta.value_dim}};
    args.decays = {project(layer, Linear::kDeltaDecay)};
  }
  target_->delta_net(args);
  target_->combine({.in = {args.out},
                    .norm = norm(layer, NormSite::kDelta),
                    .norm_cols = delta.value_dim,
                    .gate = gates,
                    .activation = model::Activation::kSilu,
                    .out = args.out});
}

void Decoder::run_mlp(int layer, const PartEnd& end) {
  const model::LayerSpec& own = spec_.layers[layer];
  end_part(layer, own.down(), *project(layer, own.gate_up(), kernels::Activate{spec_.activation}), end);
}

void Decoder::run_experts(int layer, const PartEnd& end) {
  kernels::Rows* shared = rows_.beside.get();
  if (shared != nullptr) {
    const kernels::Rows* inner = project(layer, Linear::kSharedGateUp, kernels::Activate{spec_.activation});
    run_linear(layer, Linear::kSharedDown, *inner, kernels::Store{}, shared);
  }
  if (spec_.experts.weighted_shared)
    target_->combine({.in = {shared},
                      .gate = {project(layer, Linear::kSharedWeight), kernels::kFirstColumnForAll},
                      .out = shared});
  kernels::ExpertsArgs experts = route(layer);
  experts.shared = shared;
  experts.epilogue = add_then(layer, end.next_norm);
  experts.out = rows_.normed.get();
  target_->experts(experts);
}

void Decoder::run_mlp_and_experts(int layer, const PartEnd& end) {
  const model::LayerSpec& own = spec_.layers[layer];
  kernels::Rows* part = rows_.part.get();
  kernels::Rows* sum = rows_.beside.get();
  const kernels::Rows* inner = project(layer, own.gate_up(), kernels::Activate{spec_.activation});
  run_linear(layer, own.down(), *inner, kernels::Store{.add_up = true}, part);
  target_->combine({.in = {part}, .norm = norm(layer, NormSite::kAfterDenseMlp), .out = sum});

  const kernels::Norm router_norm = {.weight = weights_.layers[layer].find(LayerTensor::kRouterScale),
                                     .epsilon = spec_.norm_epsilon,
                                     .site = kernels::Norm::kNoSite};
  target_->combine({.in = {rows_.residual.get()}, .norm = router_norm, .out = rows_.normed.get()});
  kernels::ExpertsArgs experts = route(layer);
  target_->combine({.in = {rows_.residual.get()},
                    .norm = norm(layer, NormSite::kBeforeExperts),
                    .out = rows_.normed.get()});
  experts.out = part;
  target_->experts(experts);
  target_->combine({.in = {part}, .norm = norm(layer, NormSite::kAfterExperts), .added = sum, .out = sum});
  norm_and_add(layer, *sum, end);
}

void Decoder::run_layer_input(int layer, const PartEnd& end) {
  target_->combine({.in = {rows_.out_of(Linear::kLayerInputs), {layer * spec_.layer_input}},
                    .gate = {project(layer, Linear::kLayerInputGate)},
                    .activation = spec_.activation,
                    .out = rows_.gated_input.get()});
  end_part(layer, Linear::kLayerInputOutput, *rows_.gated_input, end);
}

void Decoder::end_part(int layer, Linear linear, const kernels::Rows& in, const PartEnd& end) {
  if (!spec_.norms_after)
    return run_linear(layer, linear, in, add_then(layer, end.next_norm), rows_.normed.get());
  run_linear(layer, linear, in, kernels::Store{.add_up = is_row_parallel(traits_of(linear).first)},
             rows_.part.get());
  norm_and_add(layer, *rows_.part, end);
}

void Decoder::norm_and_add(int layer, const kernels::Rows& result, const PartEnd& end) {
  target_->combine({.in = {&result},
                    .norm = norm(layer, end.own_norm),
                    .multiplier = end.scale * spec_.layers[layer].residual_multiplier,
                    .added = rows_.residual.get(),
                    .added_multiplier = end.scale,
                    .out = rows_.residual.get(),
                    .next_norm = end.next_norm,
                    .normed = rows_.normed.get()});
}

kernels::Rows* Decoder::project(int layer, Linear linear, const kernels::Epilogue& epilogue) {
  run_linear(layer, linear, *rows_.normed, epilogue, rows_.out_of(linear));
  return rows_.out_of(linear);
}

void Decoder::run_linear(int layer, Linear linear, const kernels::Rows& in, const kernels::Epilogue& epilogue,
                         kernels::Rows* out) {
  const LinearWeights& weights =
      linear == Linear::kHead ? weights_.head : weights_.layers[layer].linears.at(linear);
  target_->linear({.layer = layer,
                   .linear = linear,
                   .in = &in,
                   .weight = weights.matrix.get(),
                   .bias = weights.bias.get(),
                   .epilogue = epilogue,
                   .out = out});
}

kernels::ExpertsArgs Decoder::route(int layer) {
  const LayerWeights& weights = weights_.layers[layer];
  const auto of_experts = [&](Linear linear, LayerTensor biases) {
    return kernels::ExpertMatrix{linear, weights.linears.at(linear).matrix.get(), weights.find(biases)};
  };
  project(layer, Linear::kRouter,
          kernels::Route{weights.find(LayerTensor::kChoiceBias), weights.find(LayerTensor::kExpertScales)});
  return {.layer = layer,
          .in = rows_.normed.get(),
          .gate_up = of_experts(Linear::kExpertGateUp, LayerTensor::kGateUpBiases),
          .down = of_experts(Linear::kExpertDown, LayerTensor::kDownBiases),
          .activation = spec_.activation};
}

kernels::AttentionArgs Decoder::attention_of(int layer, const kernels::Rows* queries) const {
  const model::LayerSpec& own = spec_.layers[layer];
  return {.cache = cache_places_[layer],
          .window = own.window,
          .scale = own.attention_scale,
          .queries = queries,
          .out = rows_.mixed_for(own.output()),
          .sinks = weights_.layers[layer].find(LayerTensor::kSinks),
          .cap = spec_.attention.cap};
}

kernels::Norm Decoder::norm(int layer, NormSite site) const {
  const std::map<NormSite, NormWeights>& norms = weights_.layers[layer].norms;
  if (site != NormSite::kFinal && !norms.contains(site)) return kernels::norm_at(spec_, layer, site, nullptr);
  const NormWeights& weights = site == NormSite::kFinal ? weights_.final_norm : norms.at(site);
  return kernels::norm_at(spec_, layer, site, weights.weight.get(), weights.bias.get());
}

kernels::Norm Decoder::norm_before(int layer) const {
  return layer < spec_.layer_count() ? norm(layer, NormSite::kAttention) : norm(0, NormSite::kFinal);
}

kernels::AddAndNorm Decoder::add_then(int layer, const kernels::Norm& next) const {
  return {rows_.residual.get(), next, spec_.layers[layer].residual_multiplier};
}

}  // namespace lorafleet::worker
