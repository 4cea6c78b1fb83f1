// OLMo 2 and 3: a norm after each part and none before it, and norms over all of a row's heads at once.
#include "model/config/parts.h"
#include "model/family.h"

namespace lorafleet::model {
namespace {

ModelSpec read_olmo_layers(const Json& config) {
  ModelSpec spec = read_llama_layers(
      config, {.intermediate = 11008, .vocab = 50304, .max_positions = 2048, .norm_epsilon = 1e-5});
  spec.norms_before = false;
  spec.norms_after = spec.qk_norm = spec.attention.norms_span_heads = true;
  return spec;
}

ModelSpec read_olmo2(const Json& config) {
  ModelSpec spec = read_olmo_layers(config);
  read_rope(config, {}, spec);
  return spec;
}

ModelSpec read_olmo3(const Json& config) {
  ModelSpec spec = read_olmo_layers(config);
  alternate_windows(config, read_window(config, 4096), 4, spec);
  read_rope_by_layer_type(config, {.theta = 500000, .theta_key = ""}, {.theta = 500000}, spec);
  return spec;
}

}  // namespace

extern const Family kOlmo2 = {.model_type = "olmo2",
                              .architecture = "Olmo2ForCausalLM",
                              .headless_architecture = "Olmo2Model",
                              .read = read_olmo2,
                              .bias_switches = kAttentionBiasOnly};

extern const Family kOlmo3 = {.model_type = "olmo3",
                              .architecture = "Olmo3ForCausalLM",
                              .headless_architecture = "Olmo3Model",
                              .read = read_olmo3,
                              .bias_switches = kAttentionBiasOnly};

}  // namespace lorafleet::model
