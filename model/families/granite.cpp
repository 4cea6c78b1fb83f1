// Granite 3: Llama's layers, with four multipliers.
#include "model/config/parts.h"
#include "model/family.h"

namespace lorafleet::model {
namespace {

ModelSpec read_granite(const Json& config) {
  ModelSpec spec = read_llama_layers(config, {.intermediate = 11008, .max_positions = 2048});
  read_rope(config, {}, spec);
  spec.embedding_multiplier = read_multiplier(config, "embedding_multiplier", 1);
  spec.logit_multiplier = 1 / read_multiplier(config, "logits_scaling", 1);
  for (LayerSpec& layer : spec.layers) {
    layer.attention_scale = read_multiplier(config, "attention_multiplier", 1);
    layer.residual_multiplier = read_multiplier(config, "residual_multiplier", 1);
  }
  return spec;
}

}  // namespace

extern const Family kGranite = {.model_type = "granite",
                                .architecture = "GraniteForCausalLM",
                                .headless_architecture = "GraniteModel",
                                .read = read_granite,
                                .bias_switches = kAttentionAndMlpBias};

}  // namespace lorafleet::model
