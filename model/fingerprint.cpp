// Hashes all that a spec says of the computation.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <functional>

#include "base/sha.h"
#include "model/spec.h"

namespace lorafleet::model {
namespace {

template <class Value>
std::vector<Value> of_each_layer(const ModelSpec& spec, const std::function<Value(const LayerSpec&)>& field) {
  std::vector<Value> values;
  std::ranges::transform(spec.layers, std::back_inserter(values), field);
  return values;
}

// What Llama's layers, and those with experts or latent attention, all leave at its default.
std::string describe_traits(const ModelSpec& spec) {
  const AttentionTraits& attention = spec.attention;
  const DeltaNet& delta = spec.delta;
  std::string text =
      fmt::format("{};{};{};{:.4g};{:.4g}",
                  std::tuple(attention.wide_heads.kv_heads, attention.wide_heads.head_dim,
                             attention.wide_keys_are_values, attention.norms_span_heads,
                             attention.norms_values, attention.gated, attention.has_sinks, attention.cap),
                  std::tuple(delta.key_heads, delta.value_heads, delta.key_dim, delta.value_dim, delta.taps),
                  std::tuple(spec.norms_before, spec.norms_after, spec.norms_add_one, spec.scaled_layers,
                             spec.layer_input, spec.logit_cap, spec.rope.interleaved, spec.rope.query_growth,
                             spec.rope.growth_period),
                  fmt::join(spec.second_rope.frequencies, " "), spec.second_rope.factor);
  for (const LayerSpec& layer : spec.layers) {
    text += fmt::to_string(std::tuple(layer.mixer == Mixer::kDeltaNet, static_cast<int>(layer.rotation),
                                      layer.wide_heads, layer.wide_mlp, layer.kv_source.value_or(-1)));
  }
  return text;
}

}  // namespace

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
  if (const std::string traits = describe_traits(spec);
      traits != describe_traits({.layers = std::vector<LayerSpec>(spec.layers.size())}))
    sha.add(traits);
  if (!spec.quantization.at_load) sha.add(spec.quantization.description);
  return sha.finish().substr(0, 16);
}

}  // namespace lorafleet::model
