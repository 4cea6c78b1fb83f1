// Qwen3.5 and Qwen3-Next: gated delta nets in most layers, and gated attention in the rest.
#include <fmt/format.h>

#include <algorithm>

#include "model/config/parts.h"
#include "model/family.h"

namespace lorafleet::model {
namespace {

DeltaNet read_delta_net(const Json& config) {
  const DeltaNet delta{.key_heads = required_size(config, "linear_num_key_heads", 16, kMaxDeltaHeads),
                       .value_heads = required_size(config, "linear_num_value_heads", 32, kMaxDeltaHeads),
                       .key_dim = required_size(config, "linear_key_head_dim", 128, kMaxDeltaHeadSize),
                       .value_dim = required_size(config, "linear_value_head_dim", 128, kMaxDeltaHeadSize),
                       .taps = size_of_any(config, {"linear_conv_kernel_dim"}, 4, 2, kMaxDeltaTaps)};
  if (delta.value_heads % delta.key_heads != 0) {
    throw InputError(fmt::format("linear_num_value_heads ({}) is not a multiple of linear_num_key_heads ({})",
                                 delta.value_heads, delta.key_heads));
  }
  if (delta.key_dim % 2 != 0) config.at("linear_key_head_dim").refuse("even");
  return delta;
}

ModelSpec read_delta_layers(const Json& config, const LlamaDefaults& defaults) {
  ModelSpec spec = read_llama_layers(config, defaults);
  if (spec.activation != Activation::kSilu) config.at("hidden_act").refuse("silu");
  // transformers ignores this key, which later models' own code obeys.
  if (const std::string gate = config.text("output_gate_type").value_or("silu");
      gate != "silu" && gate != "swish")
    config.at("output_gate_type").refuse("silu");
  spec.qk_norm = spec.norms_add_one = spec.attention.gated = true;
  read_rope(config, {.may_be_partial = true, .rotary_share = 0.25}, spec);
  const std::vector<bool> is_delta = layers_of_type(
      config, spec, "linear_attention", required_size(config, "full_attention_interval", 4, kMaxLayers));
  if (std::ranges::count(is_delta, false) == 0)
    throw InputError("layer_types must have a full_attention layer");
  for (int layer = 0; layer < spec.layer_count(); ++layer) {
    if (!is_delta[layer]) continue;
    spec.layers[layer].mixer = Mixer::kDeltaNet;
    spec.delta = read_delta_net(config);
  }
  return spec;
}

Experts read_qwen_experts(const Json& config, int usual_count, int usual_active, bool normalize) {
  return {.count = size_of_any(config, {"num_experts"}, usual_count, 0, kMaxExperts),
          .active = size_of_any(config, {"num_experts_per_tok"}, usual_active, 1, kMaxExperts),
          .intermediate = required_size(config, "moe_intermediate_size", 512, kMaxFeatures),
          .shared_intermediate = required_size(config, "shared_expert_intermediate_size", 512, kMaxFeatures),
          .normalize = normalize,
          .weighted_shared = true};
}

ModelSpec read_qwen3_5(const Json& config) {
  return read_delta_layers(config, {.intermediate = 12288,
                                    .heads = 16,
                                    .kv_heads = 4,
                                    .head_dim = 256,
                                    .vocab = 248320,
                                    .max_positions = 32768});
}

ModelSpec read_qwen3_5_moe(const Json& config) {
  ModelSpec spec = read_delta_layers(config, {.layers = 40,
                                              .hidden = 2048,
                                              .intermediate = 512,
                                              .heads = 16,
                                              .kv_heads = 2,
                                              .head_dim = 256,
                                              .vocab = 248320,
                                              .max_positions = 32768});
  set_experts(spec, read_qwen_experts(config, 256, 8, true), every_layer);
  return spec;
}

ModelSpec read_qwen3_next(const Json& config) {
  ModelSpec spec = read_delta_layers(config, {.layers = 48,
                                              .hidden = 2048,
                                              .intermediate = 5632,
                                              .heads = 16,
                                              .kv_heads = 2,
                                              .head_dim = 256,
                                              .vocab = 151936,
                                              .max_positions = 32768});
  spec.delta.fused = true;
  set_experts(spec, read_qwen_experts(config, 512, 10, config.flag("norm_topk_prob", true)),
              sparse_layers_of(config));
  return spec;
}

constexpr auto kDeltaOwnNames = std::to_array<OwnName>({
    {"linear_attn.in_proj_qkv", Module::kDeltaQuery, 3},
    {"mlp.shared_expert.gate_proj", Module::kSharedGate},
    {"mlp.shared_expert.up_proj", Module::kSharedUp},
    {"mlp.shared_expert.down_proj", Module::kSharedDown},
});

constexpr WeightNames delta_names(ExpertStorage storage) {
  return {.own_names = kDeltaOwnNames,
          .experts = "mlp.experts",
          .guesses_second_token = true,
          .expert_storage = storage};
}

}  // namespace

extern const Family kQwen35 = {.model_type = "qwen3_5_text",
                               .architecture = "Qwen3_5ForCausalLM",
                               .headless_architecture = "Qwen3_5TextModel",
                               .read = read_qwen3_5,
                               .names = delta_names(ExpertStorage::kFused),
                               .bias_switches = kAttentionBiasOnly};

extern const Family kQwen35Moe = {.model_type = "qwen3_5_moe_text",
                                  .architecture = "Qwen3_5MoeForCausalLM",
                                  .headless_architecture = "Qwen3_5MoeTextModel",
                                  .read = read_qwen3_5_moe,
                                  .names = delta_names(ExpertStorage::kFused),
                                  .bias_switches = kAttentionBiasOnly};

extern const Family kQwen3Next = {.model_type = "qwen3_next",
                                  .architecture = "Qwen3NextForCausalLM",
                                  .headless_architecture = "Qwen3NextModel",
                                  .read = read_qwen3_next,
                                  .names = delta_names(ExpertStorage::kApart),
                                  .bias_switches = kAttentionBiasOnly};

}  // namespace lorafleet::model
