// Gemma 2, 3 and 4: norms on both sides of each part, and sliding layers between full ones.
#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "model/config/parts.h"
#include "model/family.h"

namespace lorafleet::model {
namespace {

ModelSpec read_gemma_layers(const Json& config, int layers, int vocab, int max_positions) {
  ModelSpec spec = read_llama_layers(config, {.layers = layers,
                                              .hidden = 2304,
                                              .intermediate = 9216,
                                              .heads = 8,
                                              .kv_heads = 4,
                                              .head_dim = 256,
                                              .vocab = vocab,
                                              .max_positions = max_positions,
                                              .tied_head = true,
                                              .activation_key = "hidden_activation",
                                              .activation = "gelu_pytorch_tanh"});
  // Gemma 4's "vision" leaves text causal.
  if (const Json* both = config.get("use_bidirectional_attention");
      both != nullptr && both->is_set() && (both->kind() != Json::Kind::kText || both->as_text() != "vision"))
    throw InputError(fmt::format("attention both ways is not supported: use_bidirectional_attention is {}",
                                 both->shown()));
  spec.norms_after = true;
  spec.embedding_multiplier = std::sqrt(static_cast<float>(spec.hidden));
  return spec;
}

// 0 for none.
float read_cap(const Json& config, std::string_view key, float if_absent) {
  if (config.find(key) == nullptr) return if_absent;
  return config.get(key) != nullptr ? read_multiplier(config, key, 1) : 0;
}

void scale_queries(const Json& config, ModelSpec& spec) {
  for (LayerSpec& layer : spec.layers)
    layer.attention_scale = 1 / std::sqrt(read_multiplier(config, "query_pre_attn_scalar", 256));
}

ModelSpec read_gemma2(const Json& config) {
  ModelSpec spec = read_gemma_layers(config, 26, 256000, 8192);
  spec.norms_add_one = true;
  spec.attention.cap = read_cap(config, "attn_logit_softcapping", 50);
  spec.logit_cap = read_cap(config, "final_logit_softcapping", 30);
  scale_queries(config, spec);
  alternate_windows(config, read_window(config, 4096), 2, spec);
  read_rope(config, {}, spec);
  return spec;
}

ModelSpec read_gemma3(const Json& config) {
  ModelSpec spec = read_gemma_layers(config, 26, 262208, 131072);
  // transformers obeys these in some of its classes, and not in others.
  for (const char* key : {"attn_logit_softcapping", "final_logit_softcapping"}) {
    if (config.is_set(key)) config.at(key).refuse("null");
  }
  spec.norms_add_one = spec.qk_norm = true;
  scale_queries(config, spec);
  alternate_windows(config, read_window(config, 4096),
                    required_size(config, "sliding_window_pattern", 6, kMaxLayers), spec);
  read_rope_by_layer_type(config, {.theta_key = "rope_local_base_freq"}, {.theta = 1e6}, spec);
  return spec;
}

// transformers saves the full layers' heads in per_layer_config, under each one's number.
HeadShape heads_in_layer_configs(const Json& layer_configs, const ModelSpec& spec) {
  std::vector<HeadShape> shapes(spec.layers.size(), {spec.kv_heads, spec.head_dim});
  for (const Json& own : layer_configs.as_members()) {
    size_t layer = shapes.size();
    std::from_chars(own.key().data(), own.key().data() + own.key().size(), layer);
    const bool has_only_heads = std::ranges::all_of(own.as_members(), [](const Json& member) {
      return member.key() == "head_dim" || member.key() == "num_key_value_heads";
    });
    if (layer >= shapes.size() || !has_only_heads || spec.layers[layer].window > 0)
      throw InputError("per_layer_config may set only the head_dim and num_key_value_heads of full layers");
    shapes[layer] = {required_size(own, "num_key_value_heads", spec.kv_heads, kMaxHeads),
                     required_size(own, "head_dim", spec.head_dim, kMaxHeadSize)};
  }
  for (int layer = 0; layer < spec.layer_count(); ++layer) {
    if (spec.layers[layer].window == 0 && shapes[layer] != shapes.back())
      throw InputError("per_layer_config must give all full layers the same heads");
  }
  return shapes.back();
}

void read_wide_heads(const Json& config, ModelSpec& spec) {
  AttentionTraits& attention = spec.attention;
  attention.wide_keys_are_values = config.flag("attention_k_eq_v");
  if (const Json* layer_configs = config.get("per_layer_config")) {
    attention.wide_heads = heads_in_layer_configs(*layer_configs, spec);
  } else {
    const int kv_heads = size_of_any(config, {"num_global_key_value_heads"}, spec.kv_heads, 1, kMaxHeads);
    attention.wide_heads = {attention.wide_keys_are_values ? kv_heads : spec.kv_heads,
                            required_size(config, "global_head_dim", 512, kMaxHeadSize)};
  }
  if (spec.heads % attention.wide_heads.kv_heads != 0) {
    throw InputError(
        fmt::format("num_attention_heads ({}) is not a multiple of the full layers' KV heads ({})",
                    spec.heads, attention.wide_heads.kv_heads));
  }
  for (LayerSpec& layer : spec.layers) layer.wide_heads = layer.window == 0;
}

// The last layers read the keys and values of the last one of their kind before them.
void share_kv(const Json& config, ModelSpec& spec) {
  const int first =
      spec.layer_count() - size_of_any(config, {"num_kv_shared_layers"}, 0, 0, spec.layer_count() - 1);
  for (LayerSpec& layer : std::span(spec.layers).subspan(first)) {
    for (int source = 0; source < first; ++source) {
      if (spec.layers[source].wide_heads == layer.wide_heads) layer.kv_source = source;
    }
    if (!layer.kv_source)
      throw InputError("num_kv_shared_layers leaves a layer with no earlier one of its kind");
    layer.wide_mlp = config.flag("use_double_wide_mlp");
  }
}

ModelSpec read_gemma4_layers(const Json& config, int usual_window, int max_positions) {
  ModelSpec spec = read_gemma_layers(config, 30, 262144, max_positions);
  spec.qk_norm = spec.scaled_layers = spec.attention.norms_values = true;
  spec.logit_cap = read_cap(config, "final_logit_softcapping", 0);
  for (LayerSpec& layer : spec.layers) layer.attention_scale = 1;
  alternate_windows(config, required_size(config, "sliding_window", usual_window, INT32_MAX), 6, spec);
  spec.layers.back().window = 0;
  read_wide_heads(config, spec);
  share_kv(config, spec);
  read_rope_by_layer_type(config, {.must_be_stated = true}, {.must_be_stated = true}, spec);
  return spec;
}

ModelSpec read_gemma4_unified(const Json& config) { return read_gemma4_layers(config, 1024, 262144); }

ModelSpec read_gemma4(const Json& config) {
  ModelSpec spec = read_gemma4_layers(config, 512, 131072);
  constexpr std::string_view kInputKey = "hidden_size_per_layer_input";
  spec.layer_input =
      size_of_any(config, {kInputKey}, config.find(kInputKey) != nullptr ? 0 : 256, 0, kMaxLayerInput);
  if (spec.layer_input > 0 &&
      required_size(config, "vocab_size_per_layer_input", 262144, kMaxVocab) != spec.vocab)
    throw InputError("vocab_size_per_layer_input must equal vocab_size");
  if (!config.flag("enable_moe_block")) return spec;
  const auto size = [&](std::string_view key, int max) {
    return static_cast<int>(config.at(key).as_integer(1, max));
  };
  set_experts(spec,
              {.count = size("num_experts", kMaxExperts),
               .active = size("top_k_experts", kMaxExperts),
               .intermediate = size("moe_intermediate_size", kMaxFeatures),
               .normalize = true},
              every_layer);
  for (LayerSpec& layer : spec.layers) layer.feed_forward = FeedForward::kMlpAndExperts;
  return spec;
}

constexpr auto kGemma4OwnNames = std::to_array<OwnName>({{"router.proj", Module::kRouter}});
constexpr WeightNames kGemma4Names = {
    .own_names = kGemma4OwnNames, .experts = "experts", .expert_storage = ExpertStorage::kFused};
constexpr std::array kGemma4Biases = {
    BiasSwitch{"attention_bias",
               {Module::kQuery, Module::kKey, Module::kValue, Module::kOutput, Module::kWideQuery,
                Module::kWideKey, Module::kWideValue, Module::kWideOutput},
               8}};

}  // namespace

extern const Family kGemma2 = {.model_type = "gemma2",
                               .architecture = "Gemma2ForCausalLM",
                               .headless_architecture = "Gemma2Model",
                               .read = read_gemma2,
                               .bias_switches = kAttentionBiasOnly,
                               .lora_targets = kQueryAndValue};

extern const Family kGemma3 = {.model_type = "gemma3_text",
                               .architecture = "Gemma3ForCausalLM",
                               .headless_architecture = "Gemma3TextModel",
                               .read = read_gemma3,
                               .bias_switches = kAttentionBiasOnly,
                               .lora_targets = kQueryAndValue};

extern const Family kGemma4 = {.model_type = "gemma4_text",
                               .architecture = "Gemma4ForCausalLM",
                               .headless_architecture = "Gemma4TextModel",
                               .read = read_gemma4,
                               .names = kGemma4Names,
                               .bias_switches = kGemma4Biases,
                               .reads_per_layer_config = true};

extern const Family kGemma4Unified = {.model_type = "gemma4_unified_text",
                                      .architecture = "Gemma4UnifiedForCausalLM",
                                      .headless_architecture = "Gemma4UnifiedTextModel",
                                      .read = read_gemma4_unified,
                                      .names = kGemma4Names,
                                      .bias_switches = kGemma4Biases,
                                      .reads_per_layer_config = true};

}  // namespace lorafleet::model
