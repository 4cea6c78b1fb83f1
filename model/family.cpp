// The paths of a model's tensors, by its family's names.
#include "model/family.h"

#include <fmt/format.h>

#include <algorithm>

namespace lorafleet::model {
namespace {

OwnName stored_name_of(const ModelSpec& spec, Module module) {
  if (module == Module::kQuery && spec.latent.query_rank > 0) return {"self_attn.q_b_proj", module};
  for (const OwnName& own : family_named(spec.family).names.own_names) {
    const int offset = place_of(module) - place_of(own.first);
    if (offset >= 0 && offset < own.modules) return own;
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

}  // namespace

std::vector<StoredLinear> stored_linears(const ModelSpec& spec, int experts) {
  const WeightNames& names = family_named(spec.family).names;
  std::vector<StoredLinear> linears;
  for (int layer = 0; layer < spec.layer_count(); ++layer) {
    const std::vector<Linear> in_layer = linears_of(spec, layer);
    for (const Projection& projection : kProjections) {
      if (!has_module(spec, in_layer, projection.module)) continue;
      const OwnName stored = stored_name_of(spec, projection.module);
      if (stored.first != projection.module) continue;
      for (int copy = 0; copy < std::min(experts, copies_of(spec, stored.first)); ++copy) {
        const std::string path = projection.per_expert
                                     ? fmt::format("{}.{}.{}", names.experts, copy, stored.name)
                                     : std::string(stored.name);
        linears.push_back(linear_of(spec, layer_path(names, layer, path), layer, stored));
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
  if (site == NormSite::kQuery) return spec.latent.used() ? "self_attn.q_a_layernorm" : "self_attn.q_norm";
  if (site == NormSite::kKey) return spec.latent.used() ? "self_attn.kv_a_layernorm" : "self_attn.k_norm";
  if (site == NormSite::kFinal) return names.final_norm;
  return site == NormSite::kAttention ? names.attention_norm : names.mlp_norm;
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
    for (const NormSite site : {NormSite::kAttention, NormSite::kMlp, NormSite::kQuery, NormSite::kKey}) {
      if (const int64_t size = norm_spec(spec, site).size; size > 0)
        norms.push_back({layer_path(names, layer, norm_name(spec, site)), layer, site, size});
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
