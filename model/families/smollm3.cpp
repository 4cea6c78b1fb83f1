// SmolLM3: Llama's layers, of which some do not rotate.
#include "model/config/parts.h"
#include "model/family.h"

namespace lorafleet::model {
namespace {

ModelSpec read_smollm3(const Json& config) {
  ModelSpec spec = read_llama_layers(config, {.layers = 36,
                                              .hidden = 2048,
                                              .intermediate = 11008,
                                              .heads = 16,
                                              .kv_heads = 4,
                                              .vocab = 128256,
                                              .max_positions = 32768,
                                              .tied_head = true});
  read_rope(config, {.theta = 2e6}, spec);
  // Despite its name, the list has a 1 for each layer that rotates.
  const Json* rotates = config.get("no_rope_layers");
  if (rotates != nullptr && rotates->as_list().size() < spec.layers.size())
    rotates->refuse("a list with a number for each layer");
  const int period = required_size(config, "no_rope_layer_interval", 4, kMaxLayers);
  const int window = read_window(config, 0);
  for (int layer = 0; layer < spec.layer_count(); ++layer) {
    if (rotates != nullptr ? rotates->as_list()[layer].as_integer(0, 1) == 1 : (layer + 1) % period != 0)
      continue;
    spec.layers[layer].rotation = Rotation::kNone;
    if (config.flag("use_sliding_window")) spec.layers[layer].window = window;
  }
  follow_layer_types(config, window, spec);
  return spec;
}

}  // namespace

extern const Family kSmolLm3 = {.model_type = "smollm3",
                                .architecture = "SmolLM3ForCausalLM",
                                .headless_architecture = "SmolLM3Model",
                                .read = read_smollm3,
                                .bias_switches = kAttentionAndMlpBias};

}  // namespace lorafleet::model
