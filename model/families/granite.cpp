// Granite 3 and 4: Llama's layers with four multipliers, dense or with experts. Mamba layers are refused.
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

ModelSpec read_granite_moe(const Json& config) {
  ModelSpec spec = read_granite(config);
  const int count = size_of_any(config, {"num_local_experts"}, 8, 0, kMaxExperts);
  set_experts(spec,
              {.count = count,
               .active = size_of_any(config, {"num_experts_per_tok"}, 2, count > 0 ? 1 : 0, kMaxExperts),
               .intermediate = spec.intermediate,
               .normalize = true},
              every_layer);
  return spec;
}

ModelSpec read_granite_hybrid(const Json& config) {
  if (config.get("layer_types") == nullptr)
    throw InputError("Mamba layers are not supported, and without layer_types all are such");
  ModelSpec spec = read_granite_moe(config);
  (spec.experts.count > 0 ? spec.experts.shared_intermediate : spec.intermediate) =
      required_size(config, "shared_intermediate_size", 1024, kMaxFeatures);
  for (LayerSpec& layer : spec.layers) {
    if (config.text("position_embedding_type") != "rope") layer.rotation = Rotation::kNone;
  }
  return spec;
}

constexpr auto kGraniteNames = std::to_array<OwnName>({
    {"block_sparse_moe.router", Module::kRouter},
    {"shared_mlp.input_linear", Module::kGate, 2},
    {"shared_mlp.output_linear", Module::kDown},
    {"shared_mlp.input_linear", Module::kSharedGate, 2},
    {"shared_mlp.output_linear", Module::kSharedDown},
});

constexpr auto kGraniteAliases = std::to_array<Alias>({
    {"block_sparse_moe.input_linear.weight", "block_sparse_moe.experts.gate_up_proj"},
    {"block_sparse_moe.output_linear.weight", "block_sparse_moe.experts.down_proj"},
    {"block_sparse_moe.router.layer.weight", "block_sparse_moe.router.weight"},
});

constexpr WeightNames kGraniteMoeNames = {.own_names = kGraniteNames,
                                          .experts = "block_sparse_moe.experts",
                                          .expert_storage = ExpertStorage::kFused,
                                          .aliases = kGraniteAliases};

}  // namespace

extern const Family kGranite = {.model_type = "granite",
                                .architecture = "GraniteForCausalLM",
                                .headless_architecture = "GraniteModel",
                                .read = read_granite,
                                .bias_switches = kAttentionAndMlpBias};

extern const Family kGraniteMoe = {.model_type = "granitemoe",
                                   .architecture = "GraniteMoeForCausalLM",
                                   .headless_architecture = "GraniteMoeModel",
                                   .read = read_granite_moe,
                                   .names = kGraniteMoeNames,
                                   .bias_switches = kAttentionBiasOnly};

extern const Family kGraniteMoeHybrid = {.model_type = "granitemoehybrid",
                                         .architecture = "GraniteMoeHybridForCausalLM",
                                         .headless_architecture = "GraniteMoeHybridModel",
                                         .read = read_granite_hybrid,
                                         .names = kGraniteMoeNames,
                                         .bias_switches = kAttentionBiasOnly};

}  // namespace lorafleet::model
