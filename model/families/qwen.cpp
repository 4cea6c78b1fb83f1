// Qwen2, Qwen3, Qwen3 with experts, and the decoders of Qwen3-VL.
#include "model/config/parts.h"
#include "model/family.h"

namespace lorafleet::model {
namespace {

int read_qwen_window(const Json& config) {
  return config.flag("use_sliding_window") ? read_window(config, 4096) : 0;
}

ModelSpec read_dense_qwen(const Json& config, int head_dim) {
  ModelSpec spec = read_llama_layers(
      config,
      {.intermediate = 22016, .kv_heads = 32, .head_dim = head_dim, .vocab = 151936, .max_positions = 32768});
  read_rope(config, {}, spec);
  const int window = read_qwen_window(config);
  set_windows(spec, window, size_of_any(config, {"max_window_layers"}, 28, 0, INT32_MAX));
  follow_layer_types(config, window, spec);
  return spec;
}

ModelSpec read_qwen2(const Json& config) {
  ModelSpec spec = read_dense_qwen(config, 0);
  set_biases(spec, modules_of(spec, Linear::kQkv));
  return spec;
}

ModelSpec read_qwen3(const Json& config) {
  ModelSpec spec = read_dense_qwen(config, 128);
  spec.qk_norm = true;
  return spec;
}

ModelSpec read_qwen3_moe(const Json& config) {
  ModelSpec spec = read_llama_layers(config, {.layers = 24,
                                              .hidden = 2048,
                                              .intermediate = 6144,
                                              .kv_heads = 4,
                                              .vocab = 151936,
                                              .max_positions = 32768});
  spec.qk_norm = true;
  set_experts(spec,
              {.count = size_of_any(config, {"num_experts", "num_local_experts"}, 128, 0, kMaxExperts),
               .active = size_of_any(config, {"num_experts_per_tok"}, 8, 1, kMaxExperts),
               .intermediate = size_of_any(config, {"moe_intermediate_size"}, 768, 1, kMaxFeatures),
               .normalize = config.flag("norm_topk_prob")},
              sparse_layers_of(config));
  read_rope(config, {}, spec);
  set_windows(spec, read_qwen_window(config));
  return spec;
}

// Its three axes of positions coincide for text.
ModelSpec read_qwen3_vl_layers(const Json& config, const LlamaDefaults& defaults) {
  ModelSpec spec = read_llama_layers(config, defaults);
  spec.qk_norm = true;
  read_rope(config, {.theta = 500000}, spec);
  return spec;
}

ModelSpec read_qwen3_vl(const Json& config) {
  return read_qwen3_vl_layers(
      config,
      {.intermediate = 22016, .kv_heads = 32, .head_dim = 128, .vocab = 151936, .max_positions = 128000});
}

ModelSpec read_qwen3_vl_moe(const Json& config) {
  ModelSpec spec = read_qwen3_vl_layers(config, {.layers = 24,
                                                 .hidden = 2048,
                                                 .intermediate = 5632,
                                                 .heads = 16,
                                                 .kv_heads = 16,
                                                 .vocab = 151936,
                                                 .max_positions = 128000});
  set_experts(spec,
              {.count = size_of_any(config, {"num_experts", "num_local_experts"}, 60, 0, kMaxExperts),
               .active = size_of_any(config, {"num_experts_per_tok"}, 4, 1, kMaxExperts),
               .intermediate = size_of_any(config, {"moe_intermediate_size"}, 1408, 1, kMaxFeatures),
               .normalize = true},
              sparse_layers_of(config));
  return spec;
}

}  // namespace

extern const Family kQwen2 = {.model_type = "qwen2",
                              .architecture = "Qwen2ForCausalLM",
                              .headless_architecture = "Qwen2Model",
                              .read = read_qwen2,
                              .lora_targets = kQueryAndValue};

extern const Family kQwen3 = {.model_type = "qwen3",
                              .architecture = "Qwen3ForCausalLM",
                              .headless_architecture = "Qwen3Model",
                              .read = read_qwen3,
                              .bias_switches = kAttentionBiasOnly,
                              .lora_targets = kQueryAndValue};

extern const Family kQwen3Moe = {.model_type = "qwen3_moe",
                                 .architecture = "Qwen3MoeForCausalLM",
                                 .headless_architecture = "Qwen3MoeModel",
                                 .read = read_qwen3_moe,
                                 .names = {.experts = "mlp.experts"},
                                 .bias_switches = kAttentionBiasOnly};

extern const Family kQwen3Vl = {.model_type = "qwen3_vl_text",
                                .architecture = "Qwen3VLTextForCausalLM",
                                .headless_architecture = "Qwen3VLTextModel",
                                .read = read_qwen3_vl,
                                .bias_switches = kAttentionBiasOnly};

extern const Family kQwen3VlMoe = {
    .model_type = "qwen3_vl_moe_text",
    .architecture = "Qwen3VLMoeTextForCausalLM",
    .headless_architecture = "Qwen3VLMoeTextModel",
    .read = read_qwen3_vl_moe,
    .names = {.experts = "mlp.experts", .expert_storage = ExpertStorage::kFused},
    .bias_switches = kAttentionBiasOnly};

}  // namespace lorafleet::model
