// Mistral, which has a sliding window; Mixtral, which has experts too; and Ministral 3, whose queries grow
// with their position.
#include "model/config/parts.h"
#include "model/family.h"

namespace lorafleet::model {
namespace {

ModelSpec read_mistral(const Json& config) {
  ModelSpec spec = read_llama_layers(config, {.intermediate = 14336, .kv_heads = 8, .max_positions = 131072});
  read_rope(config, {}, spec);
  const int window = read_window(config, 4096);
  set_windows(spec, window);
  follow_layer_types(config, window, spec);
  return spec;
}

ModelSpec read_mixtral(const Json& config) {
  ModelSpec spec = read_llama_layers(
      config, {.intermediate = 14336, .kv_heads = 8, .max_positions = 131072, .norm_epsilon = 1e-5});
  set_experts(spec,
              {.count = size_of_any(config, {"num_local_experts", "num_experts"}, 8, 1, kMaxExperts),
               .active = size_of_any(config, {"num_experts_per_tok"}, 2, 1, kMaxExperts),
               .intermediate = spec.intermediate,
               .normalize = true},
              every_layer);
  read_rope(config, {.theta = 1e6}, spec);
  set_windows(spec, read_window(config, 0));
  return spec;
}

ModelSpec read_ministral3(const Json& config) {
  ModelSpec spec = read_llama_layers(config, {.layers = 34,
                                              .intermediate = 14336,
                                              .kv_heads = 8,
                                              .head_dim = 128,
                                              .vocab = 131072,
                                              .max_positions = 262144,
                                              .norm_epsilon = 1e-5});
  read_rope(config, {.must_be_stated = true, .grows_queries = true}, spec);
  set_windows(spec, read_window(config, 0));
  return spec;
}

constexpr auto kMixtralNames = std::to_array<OwnName>({
    {"block_sparse_moe.gate", Module::kRouter},
    {"w1", Module::kExpertGate},
    {"w3", Module::kExpertUp},
    {"w2", Module::kExpertDown},
});

}  // namespace

extern const Family kMistral = {.model_type = "mistral",
                                .architecture = "MistralForCausalLM",
                                .headless_architecture = "MistralModel",
                                .read = read_mistral,
                                .lora_targets = kQueryAndValue};

extern const Family kMixtral = {.model_type = "mixtral",
                                .architecture = "MixtralForCausalLM",
                                .headless_architecture = "MixtralModel",
                                .read = read_mixtral,
                                .names = {.own_names = kMixtralNames,
                                          .experts = "block_sparse_moe.experts",
                                          .renamed_block = "block_sparse_moe"},
                                .lora_targets = kQueryAndValue};

extern const Family kMinistral3 = {.model_type = "ministral3",
                                   .architecture = "Ministral3ForCausalLM",
                                   .headless_architecture = "Ministral3Model",
                                   .read = read_ministral3};

}  // namespace lorafleet::model
