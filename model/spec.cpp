// What follows from a spec: shapes, size, fingerprint and context length.
#include "model/spec.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "config/error.h"
#include "model/formats/sha.h"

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

}  // namespace

ModuleShape shape_of(const ModelSpec& spec, Module module) {
  switch (module) {
    case Module::kQuery:
      return {spec.latent.query_rank > 0 ? spec.latent.query_rank : spec.hidden, spec.heads * spec.head_dim};
    case Module::kKey:
    case Module::kValue:
      return {spec.hidden, spec.kv_heads * spec.head_dim};
    case Module::kOutput:
      return {spec.heads * spec.value_dim(), spec.hidden};
    case Module::kGate:
    case Module::kUp:
      return {spec.hidden, spec.intermediate};
    case Module::kDown:
      return {spec.intermediate, spec.hidden};
    case Module::kHead:
      return {spec.hidden, spec.vocab};
    case Module::kQueryLatent:
      return {spec.hidden, spec.latent.query_rank};
    case Module::kKvLatent:
      return {spec.hidden, spec.latent.kv_rank + spec.rope.rotary_dim};
    case Module::kKvUp:
      return {spec.latent.kv_rank,
              spec.heads * (spec.head_dim - spec.rope.rotary_dim + spec.latent.value_dim)};
    case Module::kRouter:
      return {spec.hidden, spec.experts.count};
    case Module::kSharedGate:
    case Module::kSharedUp:
      return {spec.hidden, spec.experts.shared_intermediate};
    case Module::kSharedDown:
      return {spec.experts.shared_intermediate, spec.hidden};
    case Module::kExpertGate:
    case Module::kExpertUp:
      return {spec.hidden, spec.experts.intermediate};
    case Module::kExpertDown:
      return {spec.experts.intermediate, spec.hidden};
  }
  fail_invariant("a module is one of the enum's", __FILE__, __LINE__);
}

std::span<const Module> modules_of(const ModelSpec& spec, Linear linear) {
  static constexpr auto kModules = [] {
    std::array<Module, kModuleCount> all = {};
    for (int i = 0; i < kModuleCount; ++i) all[i] = static_cast<Module>(i);
    return all;
  }();
  const auto run = [](Module first, size_t count) {
    return std::span<const Module>(kModules).subspan(static_cast<size_t>(first), count);
  };
  switch (linear) {
    case Linear::kQkv:
      return run(Module::kQuery, 3);
    case Linear::kOutput:
      return run(Module::kOutput, 1);
    case Linear::kGateUp:
      return spec.gated_mlp ? run(Module::kGate, 2) : run(Module::kUp, 1);
    case Linear::kDown:
      return run(Module::kDown, 1);
    case Linear::kHead:
      return run(Module::kHead, 1);
    case Linear::kLatents:
      return spec.latent.query_rank > 0 ? run(Module::kQueryLatent, 2) : run(Module::kKvLatent, 1);
    case Linear::kQuery:
      return run(Module::kQuery, 1);
    case Linear::kKvUp:
      return run(Module::kKvUp, 1);
    case Linear::kRouter:
      return run(Module::kRouter, 1);
    case Linear::kSharedGateUp:
      return run(Module::kSharedGate, 2);
    case Linear::kSharedDown:
      return run(Module::kSharedDown, 1);
    case Linear::kExpertGateUp:
      return run(Module::kExpertGate, 2);
    case Linear::kExpertDown:
      return run(Module::kExpertDown, 1);
  }
  fail_invariant("a linear layer is one of the enum's", __FILE__, __LINE__);
}

std::vector<Linear> linears_of(const ModelSpec& spec, int layer) {
  std::vector<Linear> linears;
  const auto add = [&](std::initializer_list<Linear> more) { linears.insert(linears.end(), more); };
  spec.latent.used() ? add({Linear::kLatents, Linear::kQuery, Linear::kKvUp}) : add({Linear::kQkv});
  add({Linear::kOutput});
  if (!spec.experts.in_layer(layer)) {
    add({Linear::kGateUp, Linear::kDown});
    return linears;
  }
  if (spec.experts.shared_intermediate > 0) add({Linear::kSharedGateUp, Linear::kSharedDown});
  add({Linear::kRouter, Linear::kExpertGateUp, Linear::kExpertDown});
  return linears;
}

std::vector<Linear> linears_of(const ModelSpec& spec) {
  std::vector<Linear> linears;
  for (int layer = 0; layer < spec.layers; ++layer) {
    for (const Linear linear : linears_of(spec, layer)) {
      if (std::ranges::count(linears, linear) == 0) linears.push_back(linear);
    }
  }
  linears.push_back(Linear::kHead);
  return linears;
}

int copies_of(const ModelSpec& spec, Module module) { return is_expert(module) ? spec.experts.count : 1; }

uint64_t parameter_count(const ModelSpec& spec) {
  const uint64_t hidden = spec.hidden;
  const uint64_t norm = spec.norm == NormKind::kLayer ? 2 * hidden : hidden;
  uint64_t layers = 0;
  for (int layer = 0; layer < spec.layers; ++layer) {
    layers +=
        2 * norm + (spec.qk_norm ? 2 * spec.head_dim : 0) + spec.latent.query_rank + spec.latent.kv_rank;
    for (const Linear linear : linears_of(spec, layer)) layers += parameters_of(spec, linear);
  }
  const uint64_t positions = spec.rope.rotary_dim == 0 ? spec.max_positions * hidden : 0;
  const uint64_t head = spec.tied_head ? 0 : parameters_of(spec, Linear::kHead);
  return spec.vocab * hidden + positions + layers + norm + head;
}

std::string fingerprint_of(const ModelSpec& spec) {
  Sha sha(Sha::Kind::kSha256);
  sha.add(fmt::format("{} {} {} {} {} {} {} {} {};", spec.family, spec.layers, spec.hidden, spec.intermediate,
                      spec.heads, spec.kv_heads, spec.head_dim, spec.vocab, spec.max_positions));
  sha.add(fmt::format("{} {} {} {} {} {} {};", static_cast<int>(spec.norm), spec.norm_epsilon,
                      static_cast<int>(spec.activation), spec.gated_mlp, spec.qk_norm, spec.tied_head,
                      std::vector<bool>(spec.has_bias.begin(),
                                        spec.has_bias.begin() + static_cast<int>(Module::kQueryLatent))));
  // Frequencies come from the C library's pow, whose last bit may differ between two hosts.
  sha.add(fmt::format("{} {:.4g}; {:.4g}; {} {:.4g};", spec.rope.rotary_dim,
                      fmt::join(spec.rope.frequencies, " "), fmt::join(spec.rope.long_frequencies, " "),
                      spec.rope.long_above, spec.rope.factor));
  sha.add(fmt::format("{} {}", spec.windows, spec.attention_scales));
  if (const LatentAttention& latent = spec.latent; latent.used())
    sha.add(
        fmt::format(";{} {} {} {}", latent.kv_rank, latent.query_rank, latent.value_dim, latent.interleaved));
  if (const Experts& experts = spec.experts; experts.count > 0) {
    sha.add(fmt::format(";{} {} {} {} {} {} {} {} {} {}", experts.count, experts.active, experts.intermediate,
                        experts.shared_intermediate, static_cast<int>(experts.scoring), experts.groups,
                        experts.active_groups, experts.normalize, experts.scale, experts.layers));
  }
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
