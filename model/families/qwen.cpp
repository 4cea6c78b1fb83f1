// Qwen2, Qwen3, and Qwen3 with experts.
#include <set>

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
  const int step = size_of_any(config, {"decoder_sparse_step"}, 1, 1, INT32_MAX);
  std::set<int64_t> dense_layers;
  if (config.is_set("mlp_only_layers")) {
    for (const Json& layer : config.at("mlp_only_layers").as_list())
      dense_layers.insert(layer.as_integer(0, INT32_MAX));
  }
  set_experts(spec,
              {.count = size_of_any(config, {"num_experts", "num_local_experts"}, 128, 0, kMaxExperts),
               .active = size_of_any(config, {"num_experts_per_tok"}, 8, 1, kMaxExperts),
               .intermediate = size_of_any(config, {"moe_intermediate_size"}, 768, 1, kMaxFeatures),
               .normalize = config.flag("norm_topk_prob")},
              [&](int layer) { return (layer + 1) % step == 0 && !dense_layers.contains(layer); });
  read_rope(config, {}, spec);
  set_windows(spec, read_qwen_window(config));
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

}  // namespace lorafleet::model
