// What follows from a spec: shapes, size, fingerprint and context length.
#include "model/spec.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <functional>

#include "base/error.h"
#include "base/sha.h"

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
  switch (width) {
    case Width::kAttended:
      return spec.heads * spec.value_dim();
    case Width::kExpert:
      return spec.experts.intermediate;
    case Width::kExpertCount:
      return spec.experts.count;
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
      return spec.heads * spec.head_dim;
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

template <class Value>
std::vector<Value> of_each_layer(const ModelSpec& spec, const std::function<Value(const LayerSpec&)>& field) {
  std::vector<Value> values;
  std::ranges::transform(spec.layers, std::back_inserter(values), field);
  return values;
}

}  // namespace

bool ModelSpec::has_mlp() const { return !std::ranges::all_of(layers, &LayerSpec::has_experts); }

NormSpec norm_spec(const ModelSpec& spec, NormSite site) {
  constexpr float kLatentEpsilon = 1e-6F;  // Whatever the config's is.
  if (site != NormSite::kQuery && site != NormSite::kKey) return {spec.hidden, spec.norm, spec.norm_epsilon};
  if (!spec.latent.used()) return {spec.qk_norm ? spec.head_dim : 0, NormKind::kRms, spec.norm_epsilon};
  return {site == NormSite::kQuery ? spec.latent.query_rank : spec.latent.kv_rank, NormKind::kRms,
          kLatentEpsilon};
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
  return std::span(kInOrder).subspan(place_of(traits.first), traits.modules).subspan(lacks_first ? 1 : 0);
}

std::vector<Linear> linears_of(const ModelSpec& spec, int layer) {
  std::vector<Linear> linears;
  const auto add = [&](std::initializer_list<Linear> more) { linears.insert(linears.end(), more); };
  switch (spec.layers[layer].mixer) {
    case Mixer::kAttention:
      add({Linear::kQkv, Linear::kOutput});
      break;
    case Mixer::kLatentAttention:
      add({Linear::kLatents, Linear::kQuery, Linear::kKvUp, Linear::kOutput});
      break;
  }
  switch (spec.layers[layer].feed_forward) {
    case FeedForward::kMlp:
      add({Linear::kGateUp, Linear::kDown});
      break;
    case FeedForward::kExperts:
      if (spec.experts.shared_intermediate > 0) add({Linear::kSharedGateUp, Linear::kSharedDown});
      add({Linear::kRouter, Linear::kExpertGateUp, Linear::kExpertDown});
      break;
  }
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

int copies_of(const ModelSpec& spec, Module module) { return is_expert(module) ? spec.experts.count : 1; }

uint64_t parameter_count(const ModelSpec& spec) {
  const uint64_t hidden = spec.hidden;
  const uint64_t norm = spec.norm == NormKind::kLayer ? 2 * hidden : hidden;
  uint64_t layers = 0;
  for (int layer = 0; layer < spec.layer_count(); ++layer) {
    layers +=
        2 * norm + (spec.qk_norm ? 2 * spec.head_dim : 0) + spec.latent.query_rank + spec.latent.kv_rank;
    for (const Linear linear : linears_of(spec, layer)) layers += parameters_of(spec, linear);
  }
  const uint64_t positions = spec.rope.rotary_dim == 0 ? spec.max_positions * hidden : 0;
  const uint64_t head = spec.tied_head ? 0 : parameters_of(spec, Linear::kHead);
  return spec.vocab * hidden + positions + layers + norm + head;
}

// The data folder holds fingerprints, so a new field counts only for the models that use it.
std::string fingerprint_of(const ModelSpec& spec) {
  std::vector<bool> biases;
  for (const Module module : {Module::kQuery, Module::kKey, Module::kValue, Module::kOutput, Module::kGate,
                              Module::kUp, Module::kDown, Module::kHead})
    biases.push_back(spec.has_bias[static_cast<size_t>(module)]);
  Sha sha(Sha::Kind::kSha256);
  sha.add(fmt::format("{} {} {} {} {} {} {} {} {};", spec.family, spec.layer_count(), spec.hidden,
                      spec.intermediate, spec.heads, spec.kv_heads, spec.head_dim, spec.vocab,
                      spec.max_positions));
  sha.add(fmt::format("{} {} {} {} {} {} {};", static_cast<int>(spec.norm), spec.norm_epsilon,
                      static_cast<int>(spec.activation), spec.gated_mlp, spec.qk_norm, spec.tied_head,
                      biases));
  // Frequencies come from the C library's pow, whose last bit may differ between two hosts.
  sha.add(fmt::format("{} {:.4g}; {:.4g}; {} {:.4g};", spec.rope.rotary_dim,
                      fmt::join(spec.rope.frequencies, " "), fmt::join(spec.rope.long_frequencies, " "),
                      spec.rope.long_above, spec.rope.factor));
  sha.add(fmt::format("{} {}", of_each_layer<int>(spec, &LayerSpec::window),
                      of_each_layer<float>(spec, &LayerSpec::attention_scale)));
  if (const LatentAttention& latent = spec.latent; latent.used())
    sha.add(
        fmt::format(";{} {} {} {}", latent.kv_rank, latent.query_rank, latent.value_dim, latent.interleaved));
  if (const Experts& experts = spec.experts; experts.count > 0) {
    sha.add(fmt::format(";{} {} {} {} {} {} {} {} {} {}", experts.count, experts.active, experts.intermediate,
                        experts.shared_intermediate, static_cast<int>(experts.scoring), experts.groups,
                        experts.active_groups, experts.normalize, experts.scale,
                        of_each_layer<bool>(spec, &LayerSpec::has_experts)));
  }
  std::vector<float> multipliers = of_each_layer<float>(spec, &LayerSpec::residual_multiplier);
  multipliers.insert(multipliers.end(), {spec.embedding_multiplier, spec.logit_multiplier});
  if (std::ranges::count(multipliers, 1.0F) < std::ssize(multipliers))
    sha.add(fmt::format(";{}", multipliers));
  if (!spec.quantization.at_load) sha.add(spec.quantization.description);
  return sha.finish().substr(0, 16);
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
