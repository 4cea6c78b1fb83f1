// The paths of a model's tensors, by its family's names.
#include "model/family.h"

#include <fmt/format.h>

#include <algorithm>

namespace lorafleet::model {
namespace {

OwnName stored_name_of(const ModelSpec& spec, Module module, bool apart = false) {
  if (module == Module::kQuery && spec.latent.query_rank > 0) return {"self_attn.q_b_proj", module};
  for (const OwnName& own : family_named(spec.family).names.own_names) {
    const int offset = place_of(module) - place_of(own.first);
    if (offset >= 0 && offset < own.modules && !(apart && own.first == Module::kDeltaQuery)) return own;
  }
  return {projection_of(module).name, module};
}

StoredLinear linear_of(const ModelSpec& spec, std::string path, int layer, const OwnName& stored) {
  StoredLinear linear{std::move(path), layer, shape_of(spec, stored.first).in};
  for (const Projection& part : std::span(kProjections).subspan(place_of(stored.first), stored.modules)) {
    linear.parts.push_back({part.module, {linear.out, shape_of(spec, part.module).out}});
    linear.out += linear.parts.back().out.size;
  }
  return linear;
}

bool has_module(const ModelSpec& spec, std::span<const Linear> linears, Module module) {
  return std::ranges::any_of(
      linears, [&](Linear linear) { return std::ranges::count(modules_of(spec, linear), module) > 0; });
}

std::string with_block_renamed(std::string path, std::string_view from, std::string_view to) {
  const size_t found = path.find(fmt::format(".{}.", from));
  if (!from.empty() && !to.empty() && found != std::string::npos) path.replace(found + 1, from.size(), to);
  return path;
}

// The starts of paths. Of two that fit, the first counts.
constexpr auto kWrappedStarts = std::to_array<Alias>({
    {"model.language_model.model.", "model."},
    {"model.language_model.", "model."},
    {"language_model.model.", "model."},
    {"language_model.lm_head", "lm_head"},
    {"language_model.", "model."},
    {"model.text_model.", "model."},
});

}  // namespace

std::vector<StoredLinear> stored_linears(const ModelSpec& spec, int experts, bool apart) {
  const WeightNames& names = family_named(spec.family).names;
  std::vector<StoredLinear> linears;
  for (int layer = 0; layer < spec.layer_count(); ++layer) {
    const std::vector<Linear> in_layer = linears_of(spec, layer);
    for (const Projection& projection : kProjections) {
      if (!has_module(spec, in_layer, projection.module)) continue;
      const OwnName stored = stored_name_of(spec, projection.module, apart);
      if (stored.first != projection.module) continue;
      const int copies = projection.per_expert ? std::min(experts, spec.experts.count) : 1;
      for (int copy = 0; copy < copies; ++copy) {
        const std::string path = projection.per_expert
                                     ? fmt::format("{}.{}.{}", names.experts, copy, stored.name)
                                     : std::string(stored.name);
        const bool in_body = projection.module == Module::kLayerInputs;
        linears.push_back(linear_of(spec, in_body ? body_path(names, path) : layer_path(names, layer, path),
                                    layer, stored));
        linears.back().expert = copy;
      }
    }
  }
  linears.push_back(linear_of(spec, std::string(kHeadName), 0, {kHeadName, Module::kHead}));
  return linears;
}

std::string_view projection_name(const ModelSpec& spec, Module module) {
  return stored_name_of(spec, module).name;
}

std::string_view norm_name(const ModelSpec& spec, NormSite site) {
  const WeightNames& names = family_named(spec.family).names;
  switch (site) {
    case NormSite::kAttention:
      return names.attention_norm;
    case NormSite::kMlp:
      return spec.norms_after ? "pre_feedforward_layernorm" : names.mlp_norm;
    case NormSite::kQuery:
    case NormSite::kWideQuery:
      return spec.latent.used() ? "self_attn.q_a_layernorm" : "self_attn.q_norm";
    case NormSite::kKey:
    case NormSite::kWideKey:
      return spec.latent.used() ? "self_attn.kv_a_layernorm" : "self_attn.k_norm";
    case NormSite::kDelta:
      return "linear_attn.norm";
    case NormSite::kAfterAttention:
      return "post_attention_layernorm";
    case NormSite::kAfterMlp:
      return "post_feedforward_layernorm";
    case NormSite::kBeforeExperts:
      return "pre_feedforward_layernorm_2";
    case NormSite::kAfterExperts:
      return "post_feedforward_layernorm_2";
    case NormSite::kAfterDenseMlp:
      return "post_feedforward_layernorm_1";
    case NormSite::kLayerInputs:
      return "per_layer_projection_norm";
    case NormSite::kAfterLayerInput:
      return "post_per_layer_input_norm";
    case NormSite::kFinal:
      break;
  }
  return names.final_norm;
}

std::string tensor_path(const ModelSpec& spec, int layer, LayerTensor tensor) {
  constexpr auto kNames = std::to_array<std::pair<LayerTensor, std::string_view>>({
      {LayerTensor::kChoiceBias, "mlp.gate.e_score_correction_bias"},
      {LayerTensor::kConvolution, "linear_attn.conv1d.weight"},
      {LayerTensor::kDecayBias, "linear_attn.dt_bias"},
      {LayerTensor::kDecayRates, "linear_attn.A_log"},
      {LayerTensor::kDownBiases, "mlp.experts.down_proj_bias"},
      {LayerTensor::kExpertScales, "router.per_expert_scale"},
      {LayerTensor::kGateUpBiases, "mlp.experts.gate_up_proj_bias"},
      {LayerTensor::kLayerScale, "layer_scalar"},
      {LayerTensor::kRouterScale, "router.scale"},
      {LayerTensor::kSinks, "self_attn.sinks"},
  });
  const auto* named = std::ranges::find(kNames, tensor, &std::pair<LayerTensor, std::string_view>::first);
  return layer_path(family_named(spec.family).names, layer, named->second);
}

std::string unwrapped_path(std::string_view path) {
  for (const auto& [wrapped, plain] : kWrappedStarts) {
    if (path.starts_with(wrapped)) return fmt::format("{}{}", plain, path.substr(wrapped.size()));
  }
  return std::string(path);
}

std::vector<std::string> wrapped_paths(std::string_view path) {
  std::vector<std::string> paths;
  for (const auto& [wrapped, plain] : kWrappedStarts) {
    if (path.starts_with(plain)) paths.push_back(fmt::format("{}{}", wrapped, path.substr(plain.size())));
  }
  return paths;
}

std::string known_path(const WeightNames& names, std::string path) {
  for (const auto& [stored, known] : names.aliases) {
    if (path.ends_with(stored)) return path.replace(path.size() - stored.size(), stored.size(), known);
  }
  return path;
}

bool is_in_tower(std::string_view path) {
  constexpr std::array kTowers = {"visual.",          "vision_tower.", "vision_model.",
                                  "vision_embedder.", "audio_tower.",  "multi_modal_projector.",
                                  "connector.",       "embed_vision.", "embed_audio."};
  if (path.starts_with("model.")) path.remove_prefix(std::string_view("model.").size());
  return std::ranges::any_of(kTowers, [&](const char* tower) { return path.starts_with(tower); });
}

bool is_unused_kv(const ModelSpec& spec, std::string_view path) {
  for (int layer = spec.layer_count() - 1; layer >= 0 && spec.layers[layer].kv_source; --layer) {
    const std::string attention = layer_path(family_named(spec.family).names, layer, "self_attn.");
    if (path.starts_with(attention + "k_") || path.starts_with(attention + "v_")) return true;
  }
  return false;
}

std::string stored_path(const WeightNames& names, std::string path) {
  return with_block_renamed(std::move(path), "mlp", names.renamed_block);
}

std::string loaded_path(const WeightNames& names, std::string path) {
  return with_block_renamed(std::move(path), names.renamed_block, "mlp");
}

std::vector<StoredNorm> stored_norms(const ModelSpec& spec) {
  const WeightNames& names = family_named(spec.family).names;
  std::vector<StoredNorm> norms;
  for (int layer = 0; layer < spec.layer_count(); ++layer) {
    for (const NormSite site : norms_of(spec, layer)) {
      const std::string_view name = norm_name(spec, site);
      norms.push_back(
          {site == NormSite::kLayerInputs ? body_path(names, name) : layer_path(names, layer, name), layer,
           site, norm_spec(spec, site).size});
    }
  }
  norms.push_back({body_path(names, names.final_norm), 0, NormSite::kFinal, spec.hidden});
  return norms;
}

std::string body_path(const WeightNames& names, std::string_view name) {
  return fmt::format("{}.{}", names.body, name);
}

std::string layer_path(const WeightNames& names, int layer, std::string_view name) {
  return fmt::format("{}.{}.{}.{}", names.body, names.layers, layer, name);
}

}  // namespace lorafleet::model
