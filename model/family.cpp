// The table of families. Defaults are those of transformers' configuration classes.
#include "model/family.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "config/error.h"
#include "model/formats/json.h"

namespace lorafleet::model {
namespace {

constexpr std::array<Projection, 7> kSeparateProjections = {{
    {"self_attn.q_proj", Module::kQuery},
    {"self_attn.k_proj", Module::kKey},
    {"self_attn.v_proj", Module::kValue},
    {"self_attn.o_proj", Module::kOutput},
    {"mlp.gate_proj", Module::kGate},
    {"mlp.up_proj", Module::kUp},
    {"mlp.down_proj", Module::kDown},
}};

constexpr std::array<Projection, 4> kFusedProjections = {{
    {"self_attn.qkv_proj", Module::kQuery, 3},
    {"self_attn.o_proj", Module::kOutput},
    {"mlp.gate_up_proj", Module::kGate, 2},
    {"mlp.down_proj", Module::kDown},
}};

constexpr std::array<Projection, 4> kGpt2Projections = {{
    {"attn.c_attn", Module::kQuery, 3},
    {"attn.c_proj", Module::kOutput},
    {"mlp.c_fc", Module::kUp},
    {"mlp.c_proj", Module::kDown},
}};

constexpr std::array<Projection, 8> kMixtralProjections = {{
    {"self_attn.q_proj", Module::kQuery},
    {"self_attn.k_proj", Module::kKey},
    {"self_attn.v_proj", Module::kValue},
    {"self_attn.o_proj", Module::kOutput},
    {"block_sparse_moe.gate", Module::kRouter},
    {"w1", Module::kExpertGate},
    {"w3", Module::kExpertUp},
    {"w2", Module::kExpertDown},
}};

// Qwen's and DeepSeek's. A layer has only some of them.
constexpr std::array<Projection, 17> kExpertProjections = {{
    {"self_attn.q_proj", Module::kQuery},
    {"self_attn.k_proj", Module::kKey},
    {"self_attn.v_proj", Module::kValue},
    {"self_attn.o_proj", Module::kOutput},
    {"mlp.gate_proj", Module::kGate},
    {"mlp.up_proj", Module::kUp},
    {"mlp.down_proj", Module::kDown},
    {"self_attn.q_a_proj", Module::kQueryLatent},
    {"self_attn.kv_a_proj_with_mqa", Module::kKvLatent},
    {"self_attn.kv_b_proj", Module::kKvUp},
    {"mlp.gate", Module::kRouter},
    {"mlp.shared_experts.gate_proj", Module::kSharedGate},
    {"mlp.shared_experts.up_proj", Module::kSharedUp},
    {"mlp.shared_experts.down_proj", Module::kSharedDown},
    {"gate_proj", Module::kExpertGate},
    {"up_proj", Module::kExpertUp},
    {"down_proj", Module::kExpertDown},
}};

constexpr WeightNames llama_names(std::span<const Projection> projections, std::string_view experts = {},
                                  std::string_view renamed_block = {}) {
  return {.body = "model",
          .layers = "layers",
          .token_embedding = "embed_tokens",
          .final_norm = "norm",
          .attention_norm = "input_layernorm",
          .mlp_norm = "post_attention_layernorm",
          .projections = projections,
          .experts = experts,
          .renamed_block = renamed_block};
}

constexpr WeightNames kLlamaNames = llama_names(kSeparateProjections);
constexpr WeightNames kPhi3Names = llama_names(kFusedProjections);
constexpr WeightNames kMixtralNames =
    llama_names(kMixtralProjections, "block_sparse_moe.experts", "block_sparse_moe");
constexpr WeightNames kExpertNames = llama_names(kExpertProjections, "mlp.experts");
constexpr WeightNames kGpt2Names = {.body = "transformer",
                                    .layers = "h",
                                    .token_embedding = "wte",
                                    .position_embedding = "wpe",
                                    .final_norm = "ln_f",
                                    .attention_norm = "ln_1",
                                    .mlp_norm = "ln_2",
                                    .projections = kGpt2Projections,
                                    .transposed = true};

constexpr std::array<std::string_view, 2> kQueryAndValue = {"q_proj", "v_proj"};
constexpr std::array<std::string_view, 1> kGpt2Attention = {"c_attn"};

constexpr ConfigDefaults qwen_defaults(int head_dim) {
  return {.intermediate = 22016,
          .kv_heads = 32,
          .head_dim = head_dim,
          .vocab = 151936,
          .max_positions = 32768,
          .sliding_window = 4096};
}

constexpr std::array kFamilies = {
    Family{.model_type = "llama",
           .architecture = "LlamaForCausalLM",
           .headless_architecture = "LlamaModel",
           .names = &kLlamaNames,
           .defaults = {.intermediate = 11008, .max_positions = 2048},
           .biases = Biases::kAttentionAndMlpFlags,
           .lora_targets = kQueryAndValue},
    Family{
        .model_type = "mistral",
        .architecture = "MistralForCausalLM",
        .headless_architecture = "MistralModel",
        .names = &kLlamaNames,
        .defaults = {.intermediate = 14336, .kv_heads = 8, .max_positions = 131072, .sliding_window = 4096},
        .windows = WindowRule::kAllLayers,
        .reads_layer_types = true,
        .lora_targets = kQueryAndValue},
    Family{.model_type = "qwen2",
           .architecture = "Qwen2ForCausalLM",
           .headless_architecture = "Qwen2Model",
           .names = &kLlamaNames,
           .defaults = qwen_defaults(0),
           .biases = Biases::kQkv,
           .windows = WindowRule::kUpperLayers,
           .reads_layer_types = true,
           .lora_targets = kQueryAndValue},
    Family{.model_type = "qwen3",
           .architecture = "Qwen3ForCausalLM",
           .headless_architecture = "Qwen3Model",
           .names = &kLlamaNames,
           .defaults = qwen_defaults(128),
           .biases = Biases::kAttentionFlag,
           .windows = WindowRule::kUpperLayers,
           .reads_layer_types = true,
           .qk_norm = true,
           .lora_targets = kQueryAndValue},
    Family{.model_type = "phi3",
           .architecture = "Phi3ForCausalLM",
           .headless_architecture = "Phi3Model",
           .names = &kPhi3Names,
           .defaults = {.hidden = 3072,
                        .intermediate = 8192,
                        .vocab = 32064,
                        .max_positions = 4096,
                        .original_max_positions = 4096,
                        .norm_epsilon = 1e-5},
           .windows = WindowRule::kAllLayers,
           .partial_rotary = true,
           .yarn_means_longrope = true},
    Family{.model_type = "gpt2",
           .architecture = "GPT2LMHeadModel",
           .headless_architecture = "GPT2Model",
           .names = &kGpt2Names,
           .defaults = {.layers = 12,
                        .hidden = 768,
                        .heads = 12,
                        .vocab = 50257,
                        .max_positions = 1024,
                        .norm_epsilon = 1e-5,
                        .activation = "gelu_new",
                        .tied_head = true},
           .block = Block::kLearned,
           .biases = Biases::kAll,
           .lora_targets = kGpt2Attention},
    Family{.model_type = "mixtral",
           .architecture = "MixtralForCausalLM",
           .headless_architecture = "MixtralModel",
           .names = &kMixtralNames,
           .defaults = {.intermediate = 14336,
                        .kv_heads = 8,
                        .max_positions = 131072,
                        .norm_epsilon = 1e-5,
                        .rope_theta = 1e6},
           .windows = WindowRule::kAllLayers,
           .experts = ExpertKeys::kMixtral,
           .lora_targets = kQueryAndValue},
    Family{.model_type = "qwen3_moe",
           .architecture = "Qwen3MoeForCausalLM",
           .headless_architecture = "Qwen3MoeModel",
           .names = &kExpertNames,
           .defaults = {.layers = 24,
                        .hidden = 2048,
                        .intermediate = 6144,
                        .kv_heads = 4,
                        .vocab = 151936,
                        .max_positions = 32768,
                        .sliding_window = 4096},
           .biases = Biases::kAttentionFlag,
           .windows = WindowRule::kAllLayersIfSet,
           .experts = ExpertKeys::kQwen,
           .qk_norm = true},
    Family{.model_type = "deepseek_v2",
           .architecture = "DeepseekV2ForCausalLM",
           .headless_architecture = "DeepseekV2Model",
           .names = &kExpertNames,
           .defaults = {.intermediate = 11008, .vocab = 102400, .max_positions = 2048},
           .experts = ExpertKeys::kDeepseekV2},
    Family{.model_type = "deepseek_v3",
           .architecture = "DeepseekV3ForCausalLM",
           .headless_architecture = "DeepseekV3Model",
           .names = &kExpertNames,
           .defaults = {.layers = 61,
                        .hidden = 7168,
                        .intermediate = 18432,
                        .heads = 128,
                        .kv_heads = 128,
                        .vocab = 129280,
                        .max_positions = 4096},
           .experts = ExpertKeys::kDeepseekV3},
};

StoredLinear linear_of(const ModelSpec& spec, std::string path, int layer, const Projection& projection) {
  StoredLinear linear{std::move(path), layer, shape_of(spec, projection.first).in};
  for (int i = 0; i < projection.modules; ++i) {
    const auto module = static_cast<Module>(static_cast<int>(projection.first) + i);
    linear.parts.push_back({module, {linear.out, shape_of(spec, module).out}});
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

const Family& family_named(std::string_view model_type) {
  std::string known;
  for (const Family& family : kFamilies) {
    if (family.model_type == model_type) return family;
    known += fmt::format("{}{}", known.empty() ? "" : ", ", family.model_type);
  }
  throw InputError(
      fmt::format("the model_type {} is not supported; these are: {}", in_quotes(model_type), known));
}

std::vector<StoredLinear> stored_linears(const ModelSpec& spec, int experts) {
  const WeightNames& names = *family_named(spec.family).names;
  std::vector<StoredLinear> linears;
  for (int layer = 0; layer < spec.layers; ++layer) {
    const std::vector<Linear> in_layer = linears_of(spec, layer);
    for (const Projection& projection : names.projections) {
      if (!has_module(spec, in_layer, projection.first)) continue;
      const std::string_view name = projection_name(spec, projection.first);
      for (int copy = 0; copy < std::min(experts, copies_of(spec, projection.first)); ++copy) {
        const std::string path = is_expert(projection.first)
                                     ? fmt::format("{}.{}.{}", names.experts, copy, name)
                                     : std::string(name);
        linears.push_back(linear_of(spec, layer_path(names, layer, path), layer, projection));
        linears.back().expert = copy;
      }
    }
  }
  linears.push_back(linear_of(spec, std::string(kHeadName), 0, {kHeadName, Module::kHead}));
  return linears;
}

std::string_view projection_name(const ModelSpec& spec, Module module) {
  if (module == Module::kQuery && spec.latent.query_rank > 0) return "self_attn.q_b_proj";
  for (const Projection& projection : family_named(spec.family).names->projections) {
    const int offset = static_cast<int>(module) - static_cast<int>(projection.first);
    if (offset >= 0 && offset < projection.modules) return projection.name;
  }
  return kHeadName;
}

std::string_view norm_name(const ModelSpec& spec, NormSite site) {
  const WeightNames& names = *family_named(spec.family).names;
  if (site == NormSite::kQuery) return spec.latent.used() ? "self_attn.q_a_layernorm" : "self_attn.q_norm";
  if (site == NormSite::kKey) return spec.latent.used() ? "self_attn.kv_a_layernorm" : "self_attn.k_norm";
  if (site == NormSite::kFinal) return names.final_norm;
  return site == NormSite::kAttention ? names.attention_norm : names.mlp_norm;
}

int64_t norm_size(const ModelSpec& spec, NormSite site) {
  if (site != NormSite::kQuery && site != NormSite::kKey) return spec.hidden;
  if (!spec.latent.used()) return spec.qk_norm ? spec.head_dim : 0;
  return site == NormSite::kQuery ? spec.latent.query_rank : spec.latent.kv_rank;
}

std::string stored_path(const WeightNames& names, std::string path) {
  return with_block_renamed(std::move(path), "mlp", names.renamed_block);
}

std::string loaded_path(const WeightNames& names, std::string path) {
  return with_block_renamed(std::move(path), names.renamed_block, "mlp");
}

std::vector<StoredNorm> stored_norms(const ModelSpec& spec) {
  const WeightNames& names = *family_named(spec.family).names;
  std::vector<StoredNorm> norms;
  for (int layer = 0; layer < spec.layers; ++layer) {
    for (const NormSite site : {NormSite::kAttention, NormSite::kMlp, NormSite::kQuery, NormSite::kKey}) {
      if (const int64_t size = norm_size(spec, site); size > 0)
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
