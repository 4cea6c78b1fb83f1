// GPT-2: layer norms, a table of positions, biases everywhere, and no gate.
#include <cmath>

#include "model/config/parts.h"
#include "model/family.h"

namespace lorafleet::model {
namespace {

ModelSpec read_gpt2(const Json& config) {
  // The usual keys override GPT-2's own.
  const auto size = [&](std::string_view key, std::string_view own_key, int if_absent, int max) {
    return required_size(config, config.find(key) != nullptr ? key : own_key, if_absent, max);
  };
  ModelSpec spec{.layers = std::vector<LayerSpec>(size("num_hidden_layers", "n_layer", 12, kMaxLayers)),
                 .hidden = size("hidden_size", "n_embd", 768, kMaxHidden),
                 .intermediate = optional_size(config, "n_inner", 0, kMaxIntermediate),
                 .heads = size("num_attention_heads", "n_head", 12, kMaxHeads),
                 .vocab = required_size(config, "vocab_size", 50257, kMaxVocab),
                 .max_positions = size("max_position_embeddings", "n_positions", 1024, kMaxPositions),
                 .norm = NormKind::kLayer,
                 .norm_epsilon = read_norm_epsilon(config, "layer_norm_epsilon", 1e-5),
                 .activation = read_activation(config, "activation_function", "gelu_new"),
                 .gated_mlp = false,
                 .tied_head = config.flag("tie_word_embeddings", true)};
  if (spec.intermediate == 0) spec.intermediate = 4 * spec.hidden;
  spec.kv_heads = spec.heads;
  spec.head_dim = spec.hidden % spec.heads == 0 ? spec.hidden / spec.heads : 0;
  check_heads(spec);
  for (const Linear linear : linears_of(spec, 0)) set_biases(spec, modules_of(spec, linear));

  const double scale = config.flag("scale_attn_weights", true) ? 1 / std::sqrt(spec.head_dim) : 1;
  const bool by_layer = config.flag("scale_attn_by_inverse_layer_idx");
  for (int layer = 0; layer < spec.layer_count(); ++layer)
    spec.layers[layer].attention_scale = static_cast<float>(by_layer ? scale / (layer + 1) : scale);
  return spec;
}

constexpr auto kGpt2Names = std::to_array<OwnName>({
    {"attn.c_attn", Module::kQuery, 3},
    {"attn.c_proj", Module::kOutput},
    {"mlp.c_fc", Module::kUp},
    {"mlp.c_proj", Module::kDown},
});
constexpr std::array<std::string_view, 1> kGpt2LoraTargets = {"c_attn"};

}  // namespace

extern const Family kGpt2 = {.model_type = "gpt2",
                             .architecture = "GPT2LMHeadModel",
                             .headless_architecture = "GPT2Model",
                             .read = read_gpt2,
                             .names = {.body = "transformer",
                                       .layers = "h",
                                       .token_embedding = "wte",
                                       .position_embedding = "wpe",
                                       .final_norm = "ln_f",
                                       .attention_norm = "ln_1",
                                       .mlp_norm = "ln_2",
                                       .own_names = kGpt2Names,
                                       .transposed = true},
                             .lora_targets = kGpt2LoraTargets};

}  // namespace lorafleet::model
