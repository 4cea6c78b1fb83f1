// Llama, whose layers most other families share.
#include "model/config/parts.h"
#include "model/family.h"

namespace lorafleet::model {
namespace {

ModelSpec read_llama(const Json& config) {
  ModelSpec spec = read_llama_layers(config, {.intermediate = 11008, .max_positions = 2048});
  read_rope(config, {}, spec);
  return spec;
}

}  // namespace

extern const Family kLlama = {.model_type = "llama",
                              .architecture = "LlamaForCausalLM",
                              .headless_architecture = "LlamaModel",
                              .read = read_llama,
                              .bias_switches = kAttentionAndMlpBias,
                              .lora_targets = kQueryAndValue};

}  // namespace lorafleet::model
