// GLM-4.5 to 4.7: DeepSeek-V3's experts, and ordinary attention in which half of each head rotates.
#include "model/config/parts.h"
#include "model/family.h"

namespace lorafleet::model {
namespace {

ModelSpec read_glm4_moe(const Json& config) {
  ModelSpec spec = read_llama_layers(config, {.layers = 46,
                                              .intermediate = 10944,
                                              .heads = 96,
                                              .kv_heads = 8,
                                              .vocab = 151552,
                                              .max_positions = 131072,
                                              .norm_epsilon = 1e-5});
  spec.qk_norm = config.flag("use_qk_norm");
  read_rope(config, {.may_be_partial = true, .rotary_share = 0.5}, spec);
  const int intermediate = required_size(config, "moe_intermediate_size", 1408, kMaxFeatures);
  const int first = size_of_any(config, {"first_k_dense_replace"}, 1, 0, INT32_MAX);
  set_experts(
      spec,
      {.count = size_of_any(config, {"n_routed_experts", "num_local_experts"}, 128, 2, kMaxExperts),
       .active = required_size(config, "num_experts_per_tok", 8, kMaxExperts),
       .intermediate = intermediate,
       .shared_intermediate = intermediate * required_size(config, "n_shared_experts", 1, kMaxSharedExperts),
       .scoring = Scoring::kSigmoid,
       .groups = required_size(config, "n_group", 1, kMaxExperts),
       .active_groups = required_size(config, "topk_group", 1, kMaxExperts),
       .normalize = config.flag("norm_topk_prob", true),
       .scale = read_multiplier(config, "routed_scaling_factor", 1)},
      [&](int layer) { return layer >= first; });
  return spec;
}

constexpr std::array kGlmBiases = {
    BiasSwitch{"attention_bias", {Module::kQuery, Module::kKey, Module::kValue}, 3}};

}  // namespace

extern const Family kGlm4Moe = {.model_type = "glm4_moe",
                                .architecture = "Glm4MoeForCausalLM",
                                .headless_architecture = "Glm4MoeModel",
                                .read = read_glm4_moe,
                                .names = {.experts = "mlp.experts", .guesses_second_token = true},
                                .bias_switches = kGlmBiases};

}  // namespace lorafleet::model
