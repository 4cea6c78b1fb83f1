// The names of tensors, those that hold several modules, and the two orders that differ from transformers'.
#include "model/gguf/places.h"

#include <fmt/format.h>

#include <numeric>

namespace lorafleet::model {
namespace {

std::string_view own_gguf_name(Module module) {
  using enum Module;
  static constexpr auto kNames = std::to_array<std::pair<Module, std::string_view>>({
      {kQuery, "attn_q"},
      {kKey, "attn_k"},
      {kValue, "attn_v"},
      {kOutput, "attn_output"},
      {kWideQuery, "attn_q"},
      {kWideKey, "attn_k"},
      {kWideValue, "attn_v"},
      {kWideOutput, "attn_output"},
      {kGate, "ffn_gate"},
      {kUp, "ffn_up"},
      {kDown, "ffn_down"},
      {kWideGate, "ffn_gate"},
      {kWideUp, "ffn_up"},
      {kWideDown, "ffn_down"},
      {kQueryLatent, "attn_q_a"},
      {kKvLatent, "attn_kv_a_mqa"},
      {kKvUp, "attn_kv_b"},
      {kRouter, "ffn_gate_inp"},
      {kSharedGate, "ffn_gate_shexp"},
      {kSharedUp, "ffn_up_shexp"},
      {kSharedDown, "ffn_down_shexp"},
      {kSharedWeight, "ffn_gate_inp_shexp"},
      {kDeltaQuery, "attn_qkv"},
      {kDeltaKey, "attn_qkv"},
      {kDeltaValue, "attn_qkv"},
      {kDeltaGate, "attn_gate"},
      {kDeltaWrite, "ssm_beta"},
      {kDeltaDecay, "ssm_alpha"},
      {kDeltaOutput, "ssm_out"},
      {kLayerInputGate, "inp_gate"},
      {kLayerInputOutput, "proj"},
      {kExpertGate, "ffn_gate_exps"},
      {kExpertUp, "ffn_up_exps"},
      {kExpertDown, "ffn_down_exps"},
  });
  const auto* found = std::ranges::find(kNames, module, &std::pair<Module, std::string_view>::first);
  return found != kNames.end() ? found->second : "";
}

// In these families, llama.cpp rotates neighbouring elements, so the converter interleaves each head's
// halves.
bool interleaves_heads(const ModelSpec& spec) {
  constexpr std::array<std::string_view, 5> kFamilies = {"llama", "mistral", "mixtral", "ministral3",
                                                         "smollm3"};
  return spec.family.starts_with("granite") || std::ranges::count(kFamilies, spec.family) > 0;
}

void order_rows(const ModelSpec& spec, int layer, Module module, const HasGgufModule& has, GgufPlace& place) {
  using enum Module;
  if ((module == kQuery || module == kKey) && interleaves_heads(spec)) {
    const int half = spec.head_dim / 2;
    for (int32_t& row : place.rows)
      row = row / spec.head_dim * spec.head_dim + row % half * 2 + row / half % 2;
  } else if (module == kDeltaValue || module == kDeltaGate) {
    place.rows = gguf_value_rows(spec, layer, spec.delta.value_dim, has);
  } else if (module == kDeltaWrite || module == kDeltaDecay) {
    place.rows = gguf_value_rows(spec, layer, 1, has);
  } else if (module == kDeltaOutput) {
    place.runs = gguf_value_rows(spec, layer, 1, has);
    if (std::ranges::is_sorted(place.runs)) place.runs.clear();
  }
}

}  // namespace

std::string in_gguf_layer(int layer, std::string_view name) { return fmt::format("blk.{}.{}", layer, name); }

// Qwen3.5's files have the first value head of every key head, then the second, and so on. Qwen3-Next's do
// not.
std::vector<int32_t> gguf_value_rows(const ModelSpec& spec, int layer, int width, const HasGgufModule& has) {
  const DeltaNet& delta = spec.delta;
  const bool in_order = delta.fused || has(in_gguf_layer(layer, "ssm_ba"));
  std::vector<int32_t> rows;
  for (int head = 0; head < delta.value_heads; ++head) {
    const int stored = in_order ? head : head % delta.group() * delta.key_heads + head / delta.group();
    for (int i = 0; i < width; ++i) rows.push_back(stored * width + i);
  }
  return rows;
}

GgufPlace plain_place(std::string name, int64_t rows, int64_t in) {
  GgufPlace place = {std::move(name), in, rows, std::vector<int32_t>(rows)};
  std::iota(place.rows.begin(), place.rows.end(), 0);
  return place;
}

GgufPlace gguf_place(const ModelSpec& spec, int layer, Module module, const HasGgufModule& has) {
  using enum Module;
  const auto [in, out] = shape_of(spec, module);
  if (module == kHead) return plain_place("output", out, in);
  if (module == kLayerInputs) return plain_place("per_layer_model_proj", out, in);
  const std::string_view own =
      module == kQuery && spec.latent.query_rank > 0 ? "attn_q_b" : own_gguf_name(module);
  if (own.empty()) return plain_place("", out, in);
  GgufPlace place = plain_place(in_gguf_layer(layer, own), out, in);
  order_rows(spec, layer, module, has, place);

  const auto look_in = [&](std::string_view name, std::initializer_list<Module> modules) {
    if (std::ranges::count(modules, module) == 0 || !has(in_gguf_layer(layer, name))) return;
    place.name = in_gguf_layer(layer, name);
    place.stored_rows = 0;
    for (const Module other : modules) {
      for (int32_t& row : place.rows) row += other == module ? static_cast<int32_t>(place.stored_rows) : 0;
      place.stored_rows += shape_of(spec, other).out;
    }
  };
  look_in("attn_qkv", {kDeltaQuery, kDeltaKey, kDeltaValue});
  look_in("attn_qkv", {kQuery, kKey, kValue});
  look_in("attn_qkv_gate", {kDeltaQuery, kDeltaKey, kDeltaValue, kDeltaGate});
  look_in("ssm_beta_alpha", {kDeltaWrite, kDeltaDecay});
  look_in("ffn_gate_up_exps", {kExpertGate, kExpertUp});
  if (spec.family == "phi3") look_in("ffn_up", {kGate, kUp});
  if ((module == kDeltaWrite || module == kDeltaDecay) && has(in_gguf_layer(layer, "ssm_ba"))) {
    const int group = spec.delta.group();
    place.name = in_gguf_layer(layer, "ssm_ba");
    place.stored_rows *= 2;
    for (int32_t& row : place.rows) row += (row / group + (module == kDeltaDecay ? 1 : 0)) * group;
  }
  return place;
}

std::string gguf_norm_name(const ModelSpec& spec, int layer, NormSite site, const HasGgufModule& has) {
  const auto own = [layer](std::string_view name) { return in_gguf_layer(layer, name); };
  switch (site) {
    case NormSite::kAttention:
      return own("attn_norm");
    case NormSite::kMlp:
      return own(spec.norms_after || !has(own("post_attention_norm")) ? "ffn_norm" : "post_attention_norm");
    case NormSite::kQuery:
    case NormSite::kWideQuery:
      return own(spec.latent.used() ? "attn_q_a_norm" : "attn_q_norm");
    case NormSite::kKey:
    case NormSite::kWideKey:
      return own(spec.latent.used() ? "attn_kv_a_norm" : "attn_k_norm");
    case NormSite::kDelta:
      return own("ssm_norm");
    case NormSite::kAfterAttention:
      return own("post_attention_norm");
    case NormSite::kAfterMlp:
      return own("post_ffw_norm");
    case NormSite::kBeforeExperts:
      return own("pre_ffw_norm_2");
    case NormSite::kAfterExperts:
      return own("post_ffw_norm_2");
    case NormSite::kAfterDenseMlp:
      return own("post_ffw_norm_1");
    case NormSite::kAfterLayerInput:
      return own("post_norm");
    case NormSite::kLayerInputs:
      return "per_layer_proj_norm";
    case NormSite::kFinal:
      break;
  }
  return "output_norm";
}

}  // namespace lorafleet::model
