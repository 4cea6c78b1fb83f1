// DeepSeek-V2 and V3, and Kimi-K2: latent attention, and experts of which some are shared.
//
// Where transformers ignores a key that DeepSeek's own code obeys, a value on which the two differ is
// refused.
#include <cmath>

#include "model/config/parts.h"
#include "model/family.h"

namespace lorafleet::model {
namespace {

void require_text(const Json& config, std::string_view key, std::string_view only) {
  if (const Json* value = config.get(key); value != nullptr && value->as_text() != only) value->refuse(only);
}

void read_v2_routing(const Json& config, Experts& experts) {
  require_text(config, "scoring_func", "softmax");
  if (config.flag("norm_topk_prob") && experts.active > 1)
    throw InputError("norm_topk_prob is set, which DeepSeek-V2's own code obeys and transformers ignores");
  if (config.flag("mlp_bias"))
    throw InputError("biases in shared experts are not supported: mlp_bias is set");
  const std::string method = config.text("topk_method").value_or("greedy");
  if (method == "greedy") return;
  if (method != "group_limited_greedy") config.at("topk_method").refuse("greedy or group_limited_greedy");
  experts.groups = static_cast<int>(config.at("n_group").as_integer(1, kMaxExperts));
  experts.active_groups = static_cast<int>(config.at("topk_group").as_integer(1, kMaxExperts));
}

void read_v3_routing(const Json& config, Experts& experts, int groups = 8, int active_groups = 4) {
  require_text(config, "scoring_func", "sigmoid");
  require_text(config, "topk_method", "noaux_tc");
  experts.scoring = Scoring::kSigmoid;
  experts.groups = size_of_any(config, {"n_group"}, groups, 1, kMaxExperts);
  experts.active_groups = size_of_any(config, {"topk_group"}, active_groups, 1, kMaxExperts);
  experts.normalize = config.flag("norm_topk_prob", true);
}

void read_deepseek_experts(const Json& config, bool is_v3, ModelSpec& spec) {
  const int first = size_of_any(config, {"first_k_dense_replace"}, is_v3 ? 3 : 0, 0, INT32_MAX);
  if (first >= spec.layer_count()) return;
  size_of_any(config, {"moe_layer_freq"}, 1, 1, 1);
  Experts experts{
      .count = size_of_any(config, {"n_routed_experts", is_v3 ? "num_local_experts" : "num_experts"},
                           is_v3 ? 256 : 64, 1, kMaxExperts),
      .active = is_v3 ? size_of_any(config, {"num_experts_per_tok"}, 8, 1, kMaxExperts)
                      : static_cast<int>(config.at("num_experts_per_tok").as_integer(1, kMaxExperts)),
      .intermediate = size_of_any(config, {"moe_intermediate_size"}, is_v3 ? 2048 : 1407, 1, kMaxFeatures)};
  experts.shared_intermediate =
      experts.intermediate * size_of_any(config, {"n_shared_experts"}, is_v3 ? 1 : 2, 1, kMaxSharedExperts);
  experts.scale = read_multiplier(config, "routed_scaling_factor", is_v3 ? 2.5 : 1);
  is_v3 ? read_v3_routing(config, experts) : read_v2_routing(config, experts);
  set_experts(spec, experts, [&](int layer) { return layer >= first; });
}

struct LatentDefaults {
  int query_rank = 1536;
  int plain_dim = 128;
  int value_dim = 128;
};

void read_latent_attention(const Json& config, bool interleaved, ModelSpec& spec,
                           const LatentDefaults& usual = {}) {
  // Null asks for queries without a latent.
  const int query_rank = config.find("q_lora_rank") == nullptr ? usual.query_rank : 0;
  spec.latent = {.kv_rank = size_of_any(config, {"kv_lora_rank"}, 512, 1, kMaxLatentPart),
                 .query_rank = size_of_any(config, {"q_lora_rank"}, query_rank, 1, kMaxFeatures),
                 .value_dim = size_of_any(config, {"v_head_dim"}, usual.value_dim, 1, kMaxLatentPart),
                 .interleaved = interleaved};
  spec.rope.rotary_dim = size_of_any(config, {"qk_rope_head_dim"}, 64, 1, kMaxLatentPart);
  spec.head_dim =
      spec.rope.rotary_dim + size_of_any(config, {"qk_nope_head_dim"}, usual.plain_dim, 1, kMaxLatentPart);
  spec.kv_heads = 1;
  if (config.flag("attention_bias"))
    set_biases(spec, std::array{Module::kQueryLatent, Module::kKvLatent, Module::kOutput});
  for (LayerSpec& layer : spec.layers) {
    layer.mixer = Mixer::kLatentAttention;
    layer.attention_scale = static_cast<float>(1 / std::sqrt(spec.head_dim));
  }
  read_rope(config, {}, spec);
}

ModelSpec read_deepseek_v2(const Json& config) {
  ModelSpec spec = read_llama_layers(config, {.intermediate = 11008, .vocab = 102400, .max_positions = 2048});
  read_deepseek_experts(config, false, spec);
  read_latent_attention(config, true, spec);
  return spec;
}

ModelSpec read_deepseek_v3(const Json& config) {
  ModelSpec spec = read_llama_layers(config, {.layers = 61,
                                              .hidden = 7168,
                                              .intermediate = 18432,
                                              .heads = 128,
                                              .kv_heads = 128,
                                              .vocab = 129280,
                                              .max_positions = 4096});
  read_deepseek_experts(config, true, spec);
  read_latent_attention(config, config.flag("rope_interleave", true), spec);
  return spec;
}

// DeepSeek-V3's layers, with other defaults and a list of the layers that have experts.
ModelSpec read_glm4_moe_lite(const Json& config) {
  ModelSpec spec = read_llama_layers(config, {.layers = 47,
                                              .hidden = 2048,
                                              .intermediate = 10240,
                                              .heads = 20,
                                              .kv_heads = 20,
                                              .vocab = 154880,
                                              .max_positions = 202752,
                                              .norm_epsilon = 1e-5});
  Experts experts{.count = size_of_any(config, {"n_routed_experts", "num_local_experts"}, 64, 1, kMaxExperts),
                  .active = size_of_any(config, {"num_experts_per_tok"}, 4, 1, kMaxExperts),
                  .intermediate = size_of_any(config, {"moe_intermediate_size"}, 1536, 1, kMaxFeatures),
                  .scale = read_multiplier(config, "routed_scaling_factor", 1.8)};
  experts.shared_intermediate =
      experts.intermediate * size_of_any(config, {"n_shared_experts"}, 1, 1, kMaxSharedExperts);
  read_v3_routing(config, experts, 1, 1);
  const Json* types = config.get("mlp_layer_types");
  if (types != nullptr && types->as_list().size() != spec.layers.size())
    types->refuse("a list with an entry for each layer");
  set_experts(spec, experts, [&](int layer) {
    return types != nullptr ? types->as_list()[layer].as_text() == "sparse" : layer > 0;
  });
  read_latent_attention(config, config.flag("rope_interleave", true), spec,
                        {.query_rank = 768, .plain_dim = 192, .value_dim = 256});
  return spec;
}

}  // namespace

extern const Family kDeepseekV2 = {.model_type = "deepseek_v2",
                                   .architecture = "DeepseekV2ForCausalLM",
                                   .headless_architecture = "DeepseekV2Model",
                                   .read = read_deepseek_v2,
                                   .names = {.experts = "mlp.experts"}};

extern const Family kDeepseekV3 = {.model_type = "deepseek_v3",
                                   .architecture = "DeepseekV3ForCausalLM",
                                   .headless_architecture = "DeepseekV3Model",
                                   .read = read_deepseek_v3,
                                   .names = {.experts = "mlp.experts", .guesses_second_token = true}};

extern const Family kKimiK2 = {.model_type = "kimi_k2",
                               .architecture = "DeepseekV3ForCausalLM",
                               .headless_architecture = "DeepseekV3Model",
                               .read = read_deepseek_v3,
                               .names = {.experts = "mlp.experts", .guesses_second_token = true}};

extern const Family kGlm4MoeLite = {.model_type = "glm4_moe_lite",
                                    .architecture = "Glm4MoeLiteForCausalLM",
                                    .headless_architecture = "Glm4MoeLiteModel",
                                    .read = read_glm4_moe_lite,
                                    .names = {.experts = "mlp.experts", .guesses_second_token = true}};

}  // namespace lorafleet::model
