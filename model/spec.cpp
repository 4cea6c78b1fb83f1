// What follows from a spec: shapes, size, fingerprint and context length.
#include "model/spec.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "config/error.h"
#include "model/formats/sha.h"

namespace lorafleet::model {
namespace {

uint64_t parameters_of(const ModelSpec& spec, Linear linear) {
  uint64_t count = 0;
  for (const Module module : modules_of(spec, linear)) {
    const auto [in, out] = shape_of(spec, module);
    count += static_cast<uint64_t>(out) * (in + (spec.has_bias[static_cast<size_t>(module)] ? 1 : 0));
  }
  return count;
}

}  // namespace

ModuleShape shape_of(const ModelSpec& spec, Module module) {
  switch (module) {
    case Module::kQuery:
      return {spec.hidden, spec.heads * spec.head_dim};
    case Module::kKey:
    case Module::kValue:
      return {spec.hidden, spec.kv_heads * spec.head_dim};
    case Module::kOutput:
      return {spec.heads * spec.head_dim, spec.hidden};
    case Module::kGate:
    case Module::kUp:
      return {spec.hidden, spec.intermediate};
    case Module::kDown:
      return {spec.intermediate, spec.hidden};
    case Module::kHead:
      return {spec.hidden, spec.vocab};
  }
  fail_invariant("a module is one of the enum's", __FILE__, __LINE__);
}

std::span<const Module> modules_of(const ModelSpec& spec, Linear linear) {
  static constexpr std::array kModules = {Module::kQuery, Module::kKey, Module::kValue, Module::kOutput,
                                          Module::kGate,  Module::kUp,  Module::kDown,  Module::kHead};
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
  }
  fail_invariant("a linear layer is one of the enum's", __FILE__, __LINE__);
}

uint64_t parameter_count(const ModelSpec& spec) {
  const uint64_t hidden = spec.hidden;
  const uint64_t norm = spec.norm == NormKind::kLayer ? 2 * hidden : hidden;
  uint64_t layer = 2 * norm + (spec.qk_norm ? 2 * spec.head_dim : 0);
  for (const Linear linear : {Linear::kQkv, Linear::kOutput, Linear::kGateUp, Linear::kDown}) {
    layer += parameters_of(spec, linear);
  }
  const uint64_t positions = spec.rope.rotary_dim == 0 ? spec.max_positions * hidden : 0;
  const uint64_t head = spec.tied_head ? 0 : parameters_of(spec, Linear::kHead);
  return spec.vocab * hidden + positions + spec.layers * layer + norm + head;
}

std::string fingerprint_of(const ModelSpec& spec) {
  Sha sha(Sha::Kind::kSha256);
  sha.add(fmt::format("{} {} {} {} {} {} {} {} {};", spec.family, spec.layers, spec.hidden, spec.intermediate,
                      spec.heads, spec.kv_heads, spec.head_dim, spec.vocab, spec.max_positions));
  sha.add(fmt::format("{} {} {} {} {} {} {};", static_cast<int>(spec.norm), spec.norm_epsilon,
                      static_cast<int>(spec.activation), spec.gated_mlp, spec.qk_norm, spec.tied_head,
                      spec.has_bias));
  // Frequencies come from the C library's pow, whose last bit may differ between two hosts.
  sha.add(fmt::format("{} {:.4g}; {:.4g}; {} {:.4g};", spec.rope.rotary_dim,
                      fmt::join(spec.rope.frequencies, " "), fmt::join(spec.rope.long_frequencies, " "),
                      spec.rope.long_above, spec.rope.factor));
  sha.add(fmt::format("{} {}", spec.windows, spec.attention_scales));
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
