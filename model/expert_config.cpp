// Defaults are those of transformers' configuration classes. Where transformers ignores a key that DeepSeek's
// own code obeys, a value on which the two differ is refused.
#include "model/expert_config.h"

#include <fmt/format.h>

#include <algorithm>

#include "model/limits.h"

namespace lorafleet::model {
namespace {

// Far above any real model.
constexpr int kMaxSharedExperts = 64;
constexpr int kMaxFeatures = 1 << 18;

// The first of `keys` that has a value.
int size_of_any(const Json& config, std::initializer_list<std::string_view> keys, int if_absent, int min,
                int max) {
  for (const std::string_view key : keys) {
    if (const Json* value = config.get(key)) return static_cast<int>(value->as_integer(min, max));
  }
  return if_absent;
}

void require_text(const Json& config, std::string_view key, std::string_view only) {
  if (const Json* value = config.get(key); value != nullptr && value->as_text() != only) value->refuse(only);
}

Experts mixtral_experts(const Json& config, const ModelSpec& spec) {
  return {.count = size_of_any(config, {"num_local_experts", "num_experts"}, 8, 1, kMaxExperts),
          .active = size_of_any(config, {"num_experts_per_tok"}, 2, 1, kMaxExperts),
          .intermediate = spec.intermediate,
          .normalize = true,
          .layers = std::vector<bool>(spec.layers, true)};
}

Experts qwen_experts(const Json& config, const ModelSpec& spec) {
  Experts experts{.count = size_of_any(config, {"num_experts", "num_local_experts"}, 128, 0, kMaxExperts),
                  .active = size_of_any(config, {"num_experts_per_tok"}, 8, 1, kMaxExperts),
                  .intermediate = size_of_any(config, {"moe_intermediate_size"}, 768, 1, kMaxFeatures),
                  .normalize = config.flag("norm_topk_prob")};
  const int step = size_of_any(config, {"decoder_sparse_step"}, 1, 1, INT32_MAX);
  for (int layer = 0; layer < spec.layers; ++layer) experts.layers.push_back((layer + 1) % step == 0);
  if (!config.is_set("mlp_only_layers")) return experts;
  for (const Json& layer : config.at("mlp_only_layers").as_list()) {
    if (const int64_t index = layer.as_integer(0, INT32_MAX); index < spec.layers)
      experts.layers[index] = false;
  }
  return experts;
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

void read_v3_routing(const Json& config, Experts& experts) {
  require_text(config, "scoring_func", "sigmoid");
  require_text(config, "topk_method", "noaux_tc");
  experts.scoring = Scoring::kSigmoid;
  experts.groups = size_of_any(config, {"n_group"}, 8, 1, kMaxExperts);
  experts.active_groups = size_of_any(config, {"topk_group"}, 4, 1, kMaxExperts);
  experts.normalize = config.flag("norm_topk_prob", true);
  if (experts.count < 2 * experts.groups) {
    throw InputError(fmt::format("n_group ({}) leaves under two of the {} experts in a group", experts.groups,
                                 experts.count));
  }
}

Experts deepseek_experts(const Json& config, const ModelSpec& spec, bool is_v3) {
  const int first = size_of_any(config, {"first_k_dense_replace"}, is_v3 ? 3 : 0, 0, INT32_MAX);
  if (first >= spec.layers) return {};
  size_of_any(config, {"moe_layer_freq"}, 1, 1, 1);
  Experts experts{
      .count = size_of_any(config, {"n_routed_experts", is_v3 ? "num_local_experts" : "num_experts"},
                           is_v3 ? 256 : 64, 1, kMaxExperts),
      .active = is_v3 ? size_of_any(config, {"num_experts_per_tok"}, 8, 1, kMaxExperts)
                      : static_cast<int>(config.at("num_experts_per_tok").as_integer(1, kMaxExperts)),
      .intermediate = size_of_any(config, {"moe_intermediate_size"}, is_v3 ? 2048 : 1407, 1, kMaxFeatures)};
  experts.shared_intermediate =
      experts.intermediate * size_of_any(config, {"n_shared_experts"}, is_v3 ? 1 : 2, 1, kMaxSharedExperts);
  const double scale = config.number("routed_scaling_factor").value_or(is_v3 ? 2.5 : 1);
  if (scale <= 0 || scale > 1e6)
    config.at("routed_scaling_factor").refuse("a positive number of at most a million");
  experts.scale = static_cast<float>(scale);
  for (int layer = 0; layer < spec.layers; ++layer) experts.layers.push_back(layer >= first);
  is_v3 ? read_v3_routing(config, experts) : read_v2_routing(config, experts);
  return experts;
}

void check_routing(const Experts& experts) {
  if (experts.count % experts.groups != 0 || experts.active_groups > experts.groups) {
    throw InputError(
        fmt::format("{} experts cannot form n_group ({}) equal groups, of which topk_group ({}) are chosen",
                    experts.count, experts.groups, experts.active_groups));
  }
  const int candidates = experts.count / experts.groups * experts.active_groups;
  if (experts.active > candidates) {
    throw InputError(
        fmt::format("num_experts_per_tok ({}) is more than the {} experts that a token can choose from",
                    experts.active, candidates));
  }
}

}  // namespace

void read_experts(const Json& config, const Family& family, ModelSpec& spec) {
  if (family.experts == ExpertKeys::kNone) return;
  Experts experts = family.experts == ExpertKeys::kMixtral ? mixtral_experts(config, spec)
                    : family.experts == ExpertKeys::kQwen
                        ? qwen_experts(config, spec)
                        : deepseek_experts(config, spec, family.experts == ExpertKeys::kDeepseekV3);
  if (experts.count == 0 || std::ranges::count(experts.layers, true) == 0) return;
  check_routing(experts);
  spec.experts = std::move(experts);
}

void read_latent_attention(const Json& config, const Family& family, ModelSpec& spec) {
  if (family.experts < ExpertKeys::kDeepseekV2) return;
  // Null asks for queries without a latent.
  const int query_rank = config.find("q_lora_rank") == nullptr ? 1536 : 0;
  spec.latent = {
      .kv_rank = size_of_any(config, {"kv_lora_rank"}, 512, 1, kMaxLatentPart),
      .query_rank = size_of_any(config, {"q_lora_rank"}, query_rank, 1, kMaxFeatures),
      .value_dim = size_of_any(config, {"v_head_dim"}, 128, 1, kMaxLatentPart),
      .interleaved = family.experts == ExpertKeys::kDeepseekV2 || config.flag("rope_interleave", true)};
  spec.rope.rotary_dim = size_of_any(config, {"qk_rope_head_dim"}, 64, 1, kMaxLatentPart);
  spec.head_dim = spec.rope.rotary_dim + size_of_any(config, {"qk_nope_head_dim"}, 128, 1, kMaxLatentPart);
  spec.kv_heads = 1;
  for (const Module module : {Module::kQueryLatent, Module::kKvLatent, Module::kOutput})
    spec.has_bias[static_cast<size_t>(module)] = config.flag("attention_bias");
}

}  // namespace lorafleet::model
