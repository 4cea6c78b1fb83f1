// The table of families. Defaults are those of transformers' configuration classes.
#include "model/family.h"

#include <fmt/format.h>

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

constexpr WeightNames llama_names(std::span<const Projection> projections) {
  return {.body = "model",
          .layers = "layers",
          .token_embedding = "embed_tokens",
          .final_norm = "norm",
          .attention_norm = "input_layernorm",
          .mlp_norm = "post_attention_layernorm",
          .projections = projections};
}

constexpr WeightNames kLlamaNames = llama_names(kSeparateProjections);
constexpr WeightNames kPhi3Names = llama_names(kFusedProjections);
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

std::vector<StoredLinear> stored_linears(const ModelSpec& spec) {
  const WeightNames& names = *family_named(spec.family).names;
  std::vector<StoredLinear> linears;
  for (int layer = 0; layer < spec.layers; ++layer) {
    for (const Projection& projection : names.projections) {
      linears.push_back(linear_of(spec, layer_path(names, layer, projection.name), layer, projection));
    }
  }
  linears.push_back(linear_of(spec, std::string(kHeadName), 0, {kHeadName, Module::kHead}));
  return linears;
}

std::vector<StoredNorm> stored_norms(const ModelSpec& spec) {
  const WeightNames& names = *family_named(spec.family).names;
  std::vector<StoredNorm> norms;
  for (int layer = 0; layer < spec.layers; ++layer) {
    const auto add = [&](std::string_view name, NormSite site, int64_t size) {
      norms.push_back({layer_path(names, layer, name), layer, site, size});
    };
    add(names.attention_norm, NormSite::kAttention, spec.hidden);
    add(names.mlp_norm, NormSite::kMlp, spec.hidden);
    if (!spec.qk_norm) continue;
    add("self_attn.q_norm", NormSite::kQuery, spec.head_dim);
    add("self_attn.k_norm", NormSite::kKey, spec.head_dim);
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
