// gpt-oss: attention with sinks, and experts with biases and a clamped gate.
#include "model/config/parts.h"
#include "model/family.h"

namespace lorafleet::model {
namespace {

ModelSpec read_gpt_oss(const Json& config) {
  ModelSpec spec = read_llama_layers(config, {.layers = 36,
                                              .hidden = 2880,
                                              .intermediate = 2880,
                                              .heads = 64,
                                              .kv_heads = 8,
                                              .head_dim = 64,
                                              .vocab = 201088,
                                              .max_positions = 131072,
                                              .norm_epsilon = 1e-5});
  // transformers ignores this key, which the model's own code obeys.
  if (config.number("swiglu_limit").value_or(kClampLimit) != kClampLimit)
    config.at("swiglu_limit").refuse("7");
  spec.activation = Activation::kClamped;
  spec.attention.has_sinks = true;
  set_experts(spec,
              {.count = size_of_any(config, {"num_local_experts", "num_experts"}, 128, 1, kMaxExperts),
               .active = size_of_any(config, {"num_experts_per_tok"}, 4, 1, kMaxExperts),
               .intermediate = spec.intermediate,
               .normalize = true,
               .biased = true},
              every_layer);
  set_biases(spec, std::array{Module::kRouter});
  if (config.flag("attention_bias", true)) set_biases(spec, kAttentionBias.modules());
  alternate_windows(config, read_window(config, 128), 2, spec);
  read_rope(config, {.theta = 150000, .must_be_stated = true}, spec);
  return spec;
}

constexpr auto kGptOssNames = std::to_array<OwnName>({{"mlp.router", Module::kRouter}});

}  // namespace

extern const Family kGptOss = {.model_type = "gpt_oss",
                               .architecture = "GptOssForCausalLM",
                               .headless_architecture = "GptOssModel",
                               .read = read_gpt_oss,
                               .names = {.own_names = kGptOssNames,
                                         .experts = "mlp.experts",
                                         .expert_storage = ExpertStorage::kInterleaved},
                               .bias_switches = kAttentionBiasOnly};

}  // namespace lorafleet::model
