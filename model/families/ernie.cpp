// ERNIE 4.5 without experts: Llama's layers, in which neighbouring elements rotate together.
#include "model/config/parts.h"
#include "model/family.h"

namespace lorafleet::model {
namespace {

ModelSpec read_ernie(const Json& config) {
  ModelSpec spec = read_llama_layers(config, {.layers = 18,
                                              .hidden = 1024,
                                              .intermediate = 3072,
                                              .heads = 16,
                                              .kv_heads = 2,
                                              .head_dim = 128,
                                              .vocab = 103424,
                                              .max_positions = 131072,
                                              .norm_epsilon = 1e-5,
                                              .tied_head = true});
  // Paddle divides positions by it, and transformers does not.
  if (config.number("compression_ratio").value_or(1) != 1) config.at("compression_ratio").refuse("1");
  read_rope(config, {.theta = 500000}, spec);
  spec.rope.interleaved = true;
  return spec;
}

constexpr std::array kErnieBiases = {BiasSwitch{"use_bias",
                                                {Module::kQuery, Module::kKey, Module::kValue,
                                                 Module::kOutput, Module::kGate, Module::kUp, Module::kDown},
                                                7}};

}  // namespace

extern const Family kErnie45 = {.model_type = "ernie4_5",
                                .architecture = "Ernie4_5ForCausalLM",
                                .headless_architecture = "Ernie4_5Model",
                                .read = read_ernie,
                                .bias_switches = kErnieBiases};

}  // namespace lorafleet::model
