// Reads sizes, activations, windows and experts, as transformers would.
#include "model/config/parts.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

namespace lorafleet::model {
namespace {

// Empty if the config lacks layer_types.
std::vector<std::string> layer_types_of(const Json& config, int layers) {
  const Json* layer_types = config.get("layer_types");
  if (layer_types == nullptr) return {};
  if (std::ssize(layer_types->as_list()) != layers)
    layer_types->refuse(fmt::format("a list of {} layers", layers));
  std::vector<std::string> types;
  for (const Json& type : layer_types->as_list())
    types.push_back(type.as_text() == "attention" ? "full_attention" : type.as_text());
  return types;
}

void check_routing(const Experts& experts) {
  if (experts.scoring == Scoring::kSigmoid && experts.count < 2 * experts.groups) {
    throw InputError(fmt::format("n_group ({}) leaves under two of the {} experts in a group", experts.groups,
                                 experts.count));
  }
  if (experts.count % experts.groups != 0 || experts.active_groups > experts.groups) {
    throw InputError(
        fmt::format("{} experts cannot form n_group ({}) equal groups, of which topk_group ({}) are chosen",
                    experts.count, experts.groups, experts.active_groups));
  }
  const int candidates = experts.count / experts.groups * experts.active_groups;
  if (experts.active > candidates) {
    throw InputError(
        fmt::format("num_experts_per_tok ({}) is more than the {} experts that a token can choose from",
                    experts.active, candidates));
  }
}

}  // namespace

ModelSpec read_llama_layers(const Json& config, const LlamaDefaults& defaults) {
  ModelSpec spec{
      .layers =
          std::vector<LayerSpec>(required_size(config, "num_hidden_layers", defaults.layers, kMaxLayers)),
      .hidden = required_size(config, "hidden_size", defaults.hidden, kMaxHidden),
      .intermediate = required_size(config, "intermediate_size", defaults.intermediate, kMaxIntermediate),
      .heads = required_size(config, "num_attention_heads", defaults.heads, kMaxHeads),
      .kv_heads = optional_size(config, "num_key_value_heads", defaults.kv_heads, kMaxHeads),
      .head_dim = optional_size(config, "head_dim", defaults.head_dim, kMaxHeadSize),
      .vocab = required_size(config, "vocab_size", defaults.vocab, kMaxVocab),
      .max_positions =
          required_size(config, "max_position_embeddings", defaults.max_positions, kMaxPositions),
      .norm_epsilon = read_norm_epsilon(config, "rms_norm_eps", defaults.norm_epsilon),
      .activation = read_activation(config, defaults.activation_key, defaults.activation),
      .tied_head = config.flag("tie_word_embeddings", defaults.tied_head)};
  if (spec.kv_heads == 0) spec.kv_heads = spec.heads;
  if (spec.head_dim == 0) spec.head_dim = spec.hidden / spec.heads;
  check_heads(spec);
  for (LayerSpec& layer : spec.layers)
    layer.attention_scale = static_cast<float>(1 / std::sqrt(spec.head_dim));
  return spec;
}

int required_size(const Json& config, std::string_view key, int if_absent, int max) {
  const Json* value = config.find(key);
  return value != nullptr ? static_cast<int>(value->as_integer(1, max)) : if_absent;
}

int optional_size(const Json& config, std::string_view key, int if_absent, int max) {
  return size_of_any(config, {key}, config.find(key) != nullptr ? 0 : if_absent, 1, max);
}

int size_of_any(const Json& config, std::initializer_list<std::string_view> keys, int if_absent, int min,
                int max) {
  for (const std::string_view key : keys) {
    if (const Json* value = config.get(key)) return static_cast<int>(value->as_integer(min, max));
  }
  return if_absent;
}

Activation read_activation(const Json& config, std::string_view key, std::string_view if_absent) {
  constexpr std::array<std::pair<std::string_view, Activation>, 10> kActivations = {{
      {"silu", Activation::kSilu},
      {"swish", Activation::kSilu},
      {"gelu", Activation::kGelu},
      {"gelu_python", Activation::kGelu},
      {"gelu_new", Activation::kGeluTanh},
      {"gelu_fast", Activation::kGeluTanh},
      {"gelu_accurate", Activation::kGeluTanh},
      {"gelu_pytorch_tanh", Activation::kGeluTanh},
      {"gelu_python_tanh", Activation::kGeluTanh},
      {"relu", Activation::kRelu},
  }};
  const std::string stated = config.text(key).value_or(std::string(if_absent));
  for (const auto& [name, activation] : kActivations) {
    if (name == stated) return activation;
  }
  throw InputError(
      fmt::format("the {} {} is not supported; silu, gelu, gelu_new and relu are", key, in_quotes(stated)));
}

float read_norm_epsilon(const Json& config, std::string_view key, double if_absent) {
  const double epsilon = config.number(key).value_or(if_absent);
  if (epsilon < 0 || epsilon > 1) config.at(key).refuse("from 0 to 1");
  return static_cast<float>(epsilon);
}

float read_multiplier(const Json& config, std::string_view key, double if_absent) {
  const double multiplier = config.number(key).value_or(if_absent);
  if (multiplier <= 0 || multiplier > 1e6) config.at(key).refuse("a positive number of at most a million");
  return static_cast<float>(multiplier);
}

int read_window(const Json& config, int if_absent) {
  return optional_size(config, "sliding_window", if_absent, INT32_MAX);
}

void check_heads(const ModelSpec& spec) {
  if (spec.head_dim == 0 || spec.head_dim > kMaxHeadSize) {
    throw InputError(
        fmt::format("a hidden size of {} cannot be split into {} attention heads", spec.hidden, spec.heads));
  }
  if (spec.heads % spec.kv_heads != 0) {
    throw InputError(fmt::format("num_attention_heads ({}) is not a multiple of num_key_value_heads ({})",
                                 spec.heads, spec.kv_heads));
  }
}

void set_biases(ModelSpec& spec, std::span<const Module> modules) {
  for (const Module module : modules) spec.has_bias[static_cast<size_t>(module)] = true;
}

void set_windows(ModelSpec& spec, int window, int first_layer) {
  for (int layer = first_layer; layer < spec.layer_count(); ++layer) spec.layers[layer].window = window;
}

std::vector<bool> layers_of_type(const Json& config, const ModelSpec& spec, std::string_view type,
                                 int period) {
  const std::vector<std::string> types = layer_types_of(config, spec.layer_count());
  std::vector<bool> chosen(spec.layers.size());
  for (size_t layer = 0; layer < chosen.size(); ++layer)
    chosen[layer] = types.empty() ? (layer + 1) % period != 0 : types[layer] == type;
  return chosen;
}

void follow_layer_types(const Json& config, int window, ModelSpec& spec) {
  if (config.get("layer_types") != nullptr) alternate_windows(config, window, 1, spec);
}

void alternate_windows(const Json& config, int window, int period, ModelSpec& spec) {
  const std::vector<bool> slides = layers_of_type(config, spec, "sliding_attention", period);
  for (size_t layer = 0; layer < slides.size(); ++layer)
    spec.layers[layer].window = slides[layer] ? window : 0;
}

void check_layer_types(const Json& config, const ModelSpec& spec) {
  const std::vector<std::string> types = layer_types_of(config, spec.layer_count());
  for (size_t layer = 0; layer < types.size(); ++layer) {
    const LayerSpec& own = spec.layers[layer];
    if (types[layer] == "linear_attention" && own.mixer == Mixer::kDeltaNet) continue;
    const bool slides = types[layer] == "sliding_attention";
    if (!slides && types[layer] != "full_attention")
      config.at("layer_types").as_list()[layer].refuse("full_attention or sliding_attention");
    if (slides == (own.window > 0)) continue;
    throw InputError(fmt::format("layer_types disagrees with the sliding window of a {} model at layer {}",
                                 spec.family, layer));
  }
}

std::function<bool(int)> sparse_layers_of(const Json& config) {
  const int step = size_of_any(config, {"decoder_sparse_step"}, 1, 1, INT32_MAX);
  std::set<int64_t> dense_layers;
  if (config.is_set("mlp_only_layers")) {
    for (const Json& layer : config.at("mlp_only_layers").as_list())
      dense_layers.insert(layer.as_integer(0, INT32_MAX));
  }
  return [step, dense_layers](int layer) { return (layer + 1) % step == 0 && !dense_layers.contains(layer); };
}

void set_experts(ModelSpec& spec, const Experts& experts, const std::function<bool(int)>& in_layer) {
  for (int layer = 0; layer < spec.layer_count() && experts.count > 0; ++layer) {
    if (!in_layer(layer)) continue;
    spec.layers[layer].feed_forward = FeedForward::kExperts;
    spec.experts = experts;
  }
  if (spec.experts.count > 0) check_routing(experts);
}

}  // namespace lorafleet::model
