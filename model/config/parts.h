// The parts of config.json that several families share. A family's defaults are those of its configuration
// class in transformers. Everything here throws InputError, naming the key.
#pragma once

#include <functional>

#include "base/json.h"
#include "model/config/rope.h"
#include "model/limits.h"
#include "model/spec.h"

namespace lorafleet::model {

// What a key that config.json lacks stands for. 0 means that the value follows from the others.
struct LlamaDefaults {
  int layers = 32;
  int hidden = 4096;
  int intermediate = 0;
  int heads = 32;
  int kv_heads = 0;
  int head_dim = 0;
  int vocab = 32000;
  int max_positions = 0;
  double norm_epsilon = 1e-6;
  bool tied_head = false;
  std::string_view activation_key = "hidden_act";
  std::string_view activation = "silu";
};

// Layers of full attention and a gated MLP, with RMS norms. Their rotation is left to read_rope.
ModelSpec read_llama_layers(const Json& config, const LlamaDefaults& defaults);

// ---- Single keys

int required_size(const Json& config, std::string_view key, int if_absent, int max);  // Null is refused.
int optional_size(const Json& config, std::string_view key, int if_absent, int max);  // Null gives 0.
// From the first of `keys` that is neither absent nor null.
int size_of_any(const Json& config, std::initializer_list<std::string_view> keys, int if_absent, int min,
                int max);
Activation read_activation(const Json& config, std::string_view key, std::string_view if_absent);
float read_norm_epsilon(const Json& config, std::string_view key, double if_absent);
float read_multiplier(const Json& config, std::string_view key, double if_absent);
int read_window(const Json& config, int if_absent);
// Which layers layer_types gives that type. Without the key, all but every `period`-th.
std::vector<bool> layers_of_type(const Json& config, const ModelSpec& spec, std::string_view type,
                                 int period);
// Which layers have experts, by decoder_sparse_step and mlp_only_layers.
std::function<bool(int layer)> sparse_layers_of(const Json& config);
inline bool every_layer(int /*layer*/) { return true; }

// ---- Changes to a spec

void check_heads(const ModelSpec& spec);
void set_biases(ModelSpec& spec, std::span<const Module> modules);
void set_windows(ModelSpec& spec, int window, int first_layer = 0);
// If the config has layer_types, that key decides which layers have the window.
void follow_layer_types(const Json& config, int window, ModelSpec& spec);
// The same, but without that key every `period`-th layer sees all positions, and the others slide.
void alternate_windows(const Json& config, int window, int period, ModelSpec& spec);
// For every family: refuses a layer_types that disagrees with the spec's windows.
void check_layer_types(const Json& config, const ModelSpec& spec);
// Does nothing if there are no experts, or no layer has any.
void set_experts(ModelSpec& spec, const Experts& experts, const std::function<bool(int layer)>& in_layer);

}  // namespace lorafleet::model
