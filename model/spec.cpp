// What follows from a spec: the parts of each layer, their shapes, and the context length.
#include "model/spec.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <numeric>

#include "base/error.h"

namespace lorafleet::model {
namespace {

uint64_t parameters_of(const ModelSpec& spec, Linear linear) {
  uint64_t count = 0;
  for (const Module module : modules_of(spec, linear)) {
    const auto [in, out] = shape_of(spec, module);
    count += static_cast<uint64_t>(out) * (in + (spec.has_bias[static_cast<size_t>(module)] ? 1 : 0)) *
             copies_of(spec, module);
  }
  return count;
}

int size_of(const ModelSpec& spec, Width width) {
  const DeltaNet& delta = spec.delta;
  switch (width) {
    case Width::kAllLayerInputs:
      return spec.layer_count() * spec.layer_input;
    case Width::kDeltaFused:
      return 2 * (delta.key_heads * delta.key_dim + delta.value_heads * delta.value_dim);
    case Width::kDeltaFusedRates:
      return 2 * delta.value_heads;
    case Width::kDeltaHeads:
      return delta.value_heads;
    case Width::kDeltaKeys:
      return delta.key_heads * delta.key_dim;
    case Width::kDeltaValues:
      return delta.value_heads * delta.value_dim;
    case Width::kLayerInput:
      return spec.layer_input;
    case Width::kOne:
      return 1;
    case Width::kWideKeys:
      return spec.attention.wide_heads.kv_heads * spec.attention.wide_heads.head_dim;
    case Width::kWideMlp:
      return 2 * spec.intermediate;
    case Width::kWideQueries:
      return spec.heads * spec.attention.wide_heads.head_dim;
    case Width::kAttended:
      return spec.heads * spec.value_dim();
    case Width::kExpert:
      return spec.experts.intermediate;
    case Width::kExpertCount:
      return spec.experts.count;
    case Width::kFeatures:
      return spec.ends.features;
    case Width::kMerged:
      return spec.ends.merged;
    case Width::kPatch:
      return spec.ends.patch;
    case Width::kHidden:
      return spec.hidden;
    case Width::kKeys:
      return spec.kv_heads * spec.head_dim;
    case Width::kKvLatent:
      return spec.latent.kv_rank;
    case Width::kKvLatentAndRotaryKey:
      return spec.latent.kv_rank + spec.rope.rotary_dim;
    case Width::kMlp:
      return spec.intermediate;
    case Width::kPlainKeysAndValues:
      return spec.heads * (spec.head_dim - spec.rope.rotary_dim + spec.latent.value_dim);
    case Width::kQueries:
      return spec.heads * spec.head_dim * (spec.attention.gated ? 2 : 1);
    case Width::kQueryInput:
      return spec.latent.query_rank > 0 ? spec.latent.query_rank : spec.hidden;
    case Width::kQueryLatent:
      return spec.latent.query_rank;
    case Width::kSharedExpert:
      return spec.experts.shared_intermediate;
    case Width::kVocabulary:
      return spec.vocab;
  }
  fail_invariant("a width is one of the enum's", __FILE__, __LINE__);
}

}  // namespace

bool ModelSpec::has_mlp() const { return std::ranges::any_of(layers, &LayerSpec::has_mlp); }

NormSpec norm_spec(const ModelSpec& spec, NormSite site) {
  constexpr float kLatentEpsilon = 1e-6F;  // Whatever the config's is.
  NormSpec norm = {spec.hidden, spec.norm, spec.norm_epsilon, spec.norms_add_one ? 1.0F : 0.0F};
  switch (site) {
    case NormSite::kQuery:
    case NormSite::kKey: {
      const bool of_queries = site == NormSite::kQuery;
      if (spec.latent.used())
        return {of_queries ? spec.latent.query_rank : spec.latent.kv_rank, NormKind::kRms, kLatentEpsilon};
      norm.size = spec.qk_norm ? spec.head_dim : 0;
      if (spec.attention.norms_span_heads) norm.size *= of_queries ? spec.heads : spec.kv_heads;
      break;
    }
    case NormSite::kWideQuery:
    case NormSite::kWideKey:
      norm.size = spec.attention.wide_heads.head_dim;
      break;
    case NormSite::kDelta:
      return {spec.delta.value_dim, NormKind::kRms, spec.norm_epsilon};
    case NormSite::kLayerInputs:
      // Its input is the projection over the root of the hidden size, which comes to the same.
      return {spec.layer_input, NormKind::kRms, spec.norm_epsilon * static_cast<float>(spec.hidden)};
    default:
      break;
  }
  return norm;
}

std::vector<NormSite> norms_of(const ModelSpec& spec, int layer) {
  using enum NormSite;
  const LayerSpec& own = spec.layers[layer];
  std::vector<NormSite> sites;
  const auto add_if = [&](bool present, std::initializer_list<NormSite> more) {
    for (const NormSite site : more) {
      if (present && norm_spec(spec, site).size > 0) sites.push_back(site);
    }
  };
  add_if(spec.norms_before, {kAttention, kMlp});
  add_if(own.mixer != Mixer::kDeltaNet, {own.wide_heads ? kWideQuery : kQuery});
  add_if(own.stores_kv(), {own.wide_heads ? kWideKey : kKey});
  add_if(own.mixer == Mixer::kDeltaNet, {kDelta});
  add_if(spec.norms_after, {kAfterAttention, kAfterMlp});
  add_if(own.feed_forward == FeedForward::kMlpAndExperts, {kBeforeExperts, kAfterExperts, kAfterDenseMlp});
  add_if(spec.layer_input > 0, {kAfterLayerInput});
  add_if(layer == 0, {kLayerInputs});
  return sites;
}

std::vector<LayerTensor> tensors_of(const ModelSpec& spec, int layer) {
  using enum LayerTensor;
  const LayerSpec& own = spec.layers[layer];
  std::vector<LayerTensor> tensors;
  const auto add_if = [&](bool present, std::initializer_list<LayerTensor> more) {
    if (present) tensors.insert(tensors.end(), more);
  };
  add_if(own.mixer == Mixer::kDeltaNet, {kConvolution, kDecayRates, kDecayBias});
  add_if(spec.attention.has_sinks, {kSinks});
  add_if(own.has_experts() && spec.experts.scoring == Scoring::kSigmoid, {kChoiceBias});
  add_if(own.has_experts() && spec.experts.biased, {kGateUpBiases, kDownBiases});
  add_if(own.feed_forward == FeedForward::kMlpAndExperts, {kRouterScale, kExpertScales});
  add_if(spec.scaled_layers, {kLayerScale});
  return tensors;
}

std::vector<int64_t> shape_of(const ModelSpec& spec, LayerTensor tensor) {
  switch (tensor) {
    case LayerTensor::kChoiceBias:
    case LayerTensor::kExpertScales:
      return {spec.experts.count};
    case LayerTensor::kConvolution:
      return {int64_t{spec.delta.key_heads} * spec.delta.channels(), 1, spec.delta.taps};
    case LayerTensor::kDecayBias:
    case LayerTensor::kDecayRates:
      return {spec.delta.value_heads};
    case LayerTensor::kDownBiases:
      return {spec.experts.count, spec.hidden};
    case LayerTensor::kGateUpBiases:
      return {spec.experts.count, int64_t{2} * spec.experts.intermediate};
    case LayerTensor::kRouterScale:
      return {spec.hidden};
    case LayerTensor::kSinks:
      return {spec.heads};
    case LayerTensor::kLayerScale:
      break;
  }
  return {1};
}

ModuleShape shape_of(const ModelSpec& spec, Module module) {
  return {size_of(spec, projection_of(module).in), size_of(spec, projection_of(module).out)};
}

std::span<const Module> modules_of(const ModelSpec& spec, Linear linear) {
  static constexpr auto kInOrder = [] {
    std::array<Module, kModuleCount> modules = {};
    std::ranges::transform(kProjections, modules.begin(), &Projection::module);
    return modules;
  }();
  const LinearTraits& traits = traits_of(linear);
  const bool lacks_first = (traits.first == Module::kGate && !spec.gated_mlp) ||
                           (traits.first == Module::kQueryLatent && spec.latent.query_rank == 0);
  const bool lacks_last = linear == Linear::kWideQkv && spec.attention.wide_keys_are_values;
  return std::span(kInOrder)
      .subspan(place_of(traits.first), traits.modules - (lacks_last ? 1 : 0))
      .subspan(lacks_first ? 1 : 0);
}

std::vector<Linear> linears_of(const ModelSpec& spec, int layer) {
  using enum Linear;
  const LayerSpec& own = spec.layers[layer];
  std::vector<Linear> linears;
  const auto add_if = [&](bool present, std::initializer_list<Linear> more) {
    if (present) linears.insert(linears.end(), more);
  };
  const bool is_delta = own.mixer == Mixer::kDeltaNet;
  add_if(own.mixer == Mixer::kAttention, {own.qkv()});
  add_if(own.mixer == Mixer::kLatentAttention, {kLatents, kQuery, kKvUp});
  add_if(is_delta && spec.delta.fused, {kDeltaFused});
  add_if(is_delta && !spec.delta.fused, {kDeltaQkv, kDeltaGateWrite, kDeltaDecay});
  linears.push_back(own.output());
  add_if(own.has_mlp(), {own.gate_up(), own.down()});
  add_if(own.has_experts() && spec.experts.shared_intermediate > 0, {kSharedGateUp, kSharedDown});
  add_if(own.has_experts() && spec.experts.weighted_shared, {kSharedWeight});
  add_if(own.has_experts(), {kRouter, kExpertGateUp, kExpertDown});
  add_if(spec.layer_input > 0, {kLayerInputGate, kLayerInputOutput});
  add_if(spec.layer_input > 0 && layer == 0, {kLayerInputs});
  add_if(spec.ends.patch > 0, {kPatches, kMergeOut});
  add_if(spec.ends.has_inner, {kMergeIn});
  return linears;
}

std::vector<Linear> linears_of(const ModelSpec& spec) {
  std::vector<Linear> linears;
  for (int layer = 0; layer < spec.layer_count(); ++layer) {
    for (const Linear linear : linears_of(spec, layer)) {
      if (std::ranges::count(linears, linear) == 0) linears.push_back(linear);
    }
  }
  linears.push_back(Linear::kHead);
  return linears;
}

std::vector<Module> modules_in(const ModelSpec& spec, Product product) {
  std::vector<Module> modules;
  for (const Linear linear : linears_of(spec)) {
    if (traits_of(linear).product == product)
      std::ranges::copy(modules_of(spec, linear), std::back_inserter(modules));
  }
  return modules;
}

int copies_of(const ModelSpec& spec, Module module) {
  return is_expert(module) ? static_cast<int>(spec.experts.held().size) : 1;
}

uint64_t parameter_count(const ModelSpec& spec) {
  const uint64_t hidden = spec.hidden;
  const auto of_norm = [&](NormSite site) {
    const NormSpec norm = norm_spec(spec, site);
    return static_cast<uint64_t>(norm.size) * (norm.kind == NormKind::kLayer ? 2 : 1);
  };
  uint64_t layers = 0;
  for (int layer = 0; layer < spec.layer_count(); ++layer) {
    layers += static_cast<uint64_t>(spec.vocab) * spec.layer_input;
    for (const NormSite site : norms_of(spec, layer)) layers += of_norm(site);
    for (const Linear linear : linears_of(spec, layer)) layers += parameters_of(spec, linear);
    for (const LayerTensor tensor : tensors_of(spec, layer)) {
      // As in transformers, these two are buffers.
      if (tensor == LayerTensor::kChoiceBias || tensor == LayerTensor::kLayerScale) continue;
      const std::vector<int64_t> shape = shape_of(spec, tensor);
      layers += std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
    }
  }
  const uint64_t positions = spec.rope.rotary_dim == 0 ? spec.max_positions * hidden : 0;
  const uint64_t head = spec.tied_head ? 0 : parameters_of(spec, Linear::kHead);
  return spec.vocab * hidden + positions + layers + of_norm(NormSite::kFinal) + head;
}

int context_length(const ModelSpec& spec, std::optional<int> requested) {
  if (!requested) return spec.max_positions;
  if (*requested < 1) throw InputError(fmt::format("--max-model-len must be positive, not {}", *requested));
  if (*requested > spec.max_positions) {
    throw InputError(fmt::format("--max-model-len {} is more than the model's context length, {}", *requested,
                                 spec.max_positions));
  }
  return *requested;
}

}  // namespace lorafleet::model
