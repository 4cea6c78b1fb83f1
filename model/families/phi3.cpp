// Phi-3 and Phi-4, which store fused projections.
#include "model/config/parts.h"
#include "model/family.h"

namespace lorafleet::model {
namespace {

ModelSpec read_phi3(const Json& config) {
  ModelSpec spec = read_llama_layers(
      config,
      {.hidden = 3072, .intermediate = 8192, .vocab = 32064, .max_positions = 4096, .norm_epsilon = 1e-5});
  read_rope(config, {.original_max_positions = 4096, .may_be_partial = true, .yarn_means_longrope = true},
            spec);
  set_windows(spec, read_window(config, 0));
  return spec;
}

constexpr auto kPhi3Names = std::to_array<OwnName>({
    {"self_attn.qkv_proj", Module::kQuery, 3},
    {"mlp.gate_up_proj", Module::kGate, 2},
});

}  // namespace

extern const Family kPhi3 = {.model_type = "phi3",
                             .architecture = "Phi3ForCausalLM",
                             .headless_architecture = "Phi3Model",
                             .read = read_phi3,
                             .names = {.own_names = kPhi3Names}};

}  // namespace lorafleet::model
