// Sizes the rows from the model's linear layers.
#include "worker/model/activations.h"

#include <algorithm>

namespace lorafleet::worker {
namespace {

// What its epilogue leaves of a linear layer's outputs, or 0 if it has no rows of its own.
int kept_outputs(const model::ModelSpec& spec, model::Linear linear) {
  using enum model::Linear;
  const model::LinearTraits& traits = traits_of(linear);
  const std::span<const model::Module> modules = modules_of(spec, linear);
  const int first = shape_of(spec, modules.front()).out;
  if (traits.product != model::Product::kLinear ||
      projection_of(modules.front()).out == model::Width::kHidden)
    return 0;
  switch (linear) {
    case kHead:
    case kRouter:
      return 0;
    case kLatents:
      return spec.latent.query_rank;
    case kQkv:
      return spec.heads * spec.head_dim;
    case kWideQkv:
      return first;
    default:
      break;
  }
  int all = 0;
  for (const model::Module module : modules) all += shape_of(spec, module).out;
  return traits.gated ? first : all;
}

}  // namespace

Activations::Activations(kernels::Backend& backend, const model::ModelSpec& spec) {
  using enum kernels::RowsKind;
  const auto rows_if = [&](bool used, int cols, kernels::RowsKind kind = kHidden) {
    return used && cols > 0 ? backend.make_rows(kind, cols) : nullptr;
  };
  const bool has_both = std::ranges::count(spec.layers, model::FeedForward::kMlpAndExperts,
                                           &model::LayerSpec::feed_forward) > 0;
  residual = backend.make_rows(kResidual, spec.hidden);
  normed = backend.make_rows(kHidden, spec.hidden);
  part = rows_if(spec.norms_after, spec.hidden);
  beside =
      rows_if(has_both || spec.experts.shared_intermediate > 0, spec.hidden, has_both ? kResidual : kHidden);
  gates = rows_if(spec.attention.gated, spec.heads * spec.head_dim);
  looked_up = rows_if(true, spec.layer_count() * spec.layer_input, kResidual);
  gated_input = rows_if(true, spec.layer_input);
  features = rows_if(spec.vision != nullptr, spec.hidden, kResidual);
  is_text = rows_if(spec.vision != nullptr, 1, kResidual);
  selected = backend.make_rows(kSelected, spec.hidden);
  logits = backend.make_rows(kLogits, backend.max_vocab());
  for (const model::Linear linear : linears_of(spec))
    outputs_[linear] = rows_if(true, kept_outputs(spec, linear));
  for (const model::LayerSpec& layer : spec.layers) {
    Rows& mixed = mixed_[layer.output()];
    if (!mixed) mixed = backend.make_rows(kHidden, shape_of(spec, traits_of(layer.output()).first).in);
  }
}

}  // namespace lorafleet::worker
