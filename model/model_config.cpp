// Reads config.json into a ModelSpec, as transformers would read it.
#include <fmt/format.h>
#include <strings.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "model/expert_config.h"
#include "model/family.h"
#include "model/formats/json.h"
#include "model/formats/mapped_file.h"
#include "model/quantization/scheme.h"
#include "model/rope.h"
#include "model/spec.h"

namespace lorafleet::model {
namespace {

// Far above any real model, and low enough that no product of sizes overflows.
constexpr int kMaxLayers = 1 << 12;
constexpr int kMaxHidden = 1 << 18;
constexpr int kMaxIntermediate = 1 << 22;
constexpr int kMaxHeads = 1 << 12;
constexpr int kMaxHeadDim = 1 << 12;
constexpr int kMaxVocab = 1 << 24;

const Family& family_of(const Json& config) {
  const Json* architectures = config.get("architectures");
  const auto find = [&]() -> const Family* { return &family_named(config.at("model_type").as_text()); };
  if (architectures == nullptr) return *find();

  const Family& family = *within("the architecture " + architectures->shown(), find);
  for (const Json& architecture : architectures->as_one_or_list()) {
    // Early Llama checkpoints say LLaMAForCausalLM.
    const auto is = [&](std::string_view name) {
      return strcasecmp(architecture.as_text().c_str(), std::string(name).c_str()) == 0;
    };
    if (is(family.architecture) || is(family.headless_architecture)) continue;
    throw InputError(fmt::format("the architecture {} is not supported; a {} model must be a {}",
                                 architecture.shown(), family.model_type, family.architecture));
  }
  return family;
}

void refuse_unsupported_settings(const Json& config) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 5> kUnsupported = {{
      {"quantization", "MLX's quantized weights"},
      {"add_cross_attention", "cross-attention layers"},
      {"pruned_heads", "pruned attention heads"},
      {"per_layer_config", "settings for single layers"},
      {"transformers_weights", "weight files under other names"},
  }};
  for (const auto& [key, what] : kUnsupported) {
    if (!config.is_set(key)) continue;
    throw InputError(fmt::format("{} are not supported: {} is {}", what, key, config.at(key).shown()));
  }
  if (!config.flag("is_causal", true))
    throw InputError("attention both ways is not supported: is_causal is false");
}

// Null asks for the value that follows from the others, which is 0 here.
int size_at(const Json& config, std::string_view key, int if_absent, int max) {
  const Json* value = config.find(key);
  if (value == nullptr) return if_absent;
  return value->kind() == Json::Kind::kNull ? 0 : static_cast<int>(value->as_integer(1, max));
}

void read_sizes(const Json& config, const Family& family, ModelSpec& spec) {
  const ConfigDefaults& defaults = family.defaults;
  const bool is_rotary = family.block == Block::kRotary;
  // GPT-2 has keys of its own, which the usual ones override.
  const auto size = [&](std::string_view key, std::string_view gpt2_key, int if_absent, int max) {
    const Json* value = config.find(is_rotary || config.find(key) != nullptr ? key : gpt2_key);
    return value != nullptr ? static_cast<int>(value->as_integer(1, max)) : if_absent;
  };
  spec.layers = size("num_hidden_layers", "n_layer", defaults.layers, kMaxLayers);
  spec.hidden = size("hidden_size", "n_embd", defaults.hidden, kMaxHidden);
  spec.heads = size("num_attention_heads", "n_head", defaults.heads, kMaxHeads);
  spec.vocab = size("vocab_size", "vocab_size", defaults.vocab, kMaxVocab);
  spec.max_positions = size("max_position_embeddings", "n_positions", defaults.max_positions, kMaxPositions);
  if (is_rotary) {
    spec.intermediate = size("intermediate_size", {}, defaults.intermediate, kMaxIntermediate);
    spec.kv_heads = size_at(config, "num_key_value_heads", defaults.kv_heads, kMaxHeads);
    spec.head_dim = size_at(config, "head_dim", defaults.head_dim, kMaxHeadDim);
  } else {
    spec.intermediate = size_at(config, "n_inner", 0, kMaxIntermediate);
  }
  if (spec.intermediate == 0) spec.intermediate = 4 * spec.hidden;
  if (spec.kv_heads == 0) spec.kv_heads = spec.heads;
  if (spec.head_dim == 0) spec.head_dim = spec.hidden / spec.heads;

  if (spec.head_dim == 0 || spec.head_dim > kMaxHeadDim || (!is_rotary && spec.hidden % spec.heads != 0)) {
    throw InputError(
        fmt::format("a hidden size of {} cannot be split into {} attention heads", spec.hidden, spec.heads));
  }
  if (spec.heads % spec.kv_heads != 0) {
    throw InputError(fmt::format("num_attention_heads ({}) is not a multiple of num_key_value_heads ({})",
                                 spec.heads, spec.kv_heads));
  }
}

Activation activation_of(const Json& config, const Family& family) {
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
  const std::string_view key = family.block == Block::kRotary ? "hidden_act" : "activation_function";
  const std::string stated = config.text(key).value_or(std::string(family.defaults.activation));
  for (const auto& [name, activation] : kActivations) {
    if (name == stated) return activation;
  }
  throw InputError(
      fmt::format("the {} {} is not supported; silu, gelu, gelu_new and relu are", key, in_quotes(stated)));
}

float norm_epsilon_of(const Json& config, const Family& family) {
  const Json* value = config.get(family.block == Block::kRotary ? "rms_norm_eps" : "layer_norm_epsilon");
  if (value == nullptr) return static_cast<float>(family.defaults.norm_epsilon);
  if (value->as_number() < 0 || value->as_number() > 1) value->refuse("from 0 to 1");
  return static_cast<float>(value->as_number());
}

std::array<bool, kModuleCount> biases_of(const Json& config, Biases biases) {
  const bool reads_flag = biases == Biases::kAttentionFlag || biases == Biases::kAttentionAndMlpFlags;
  const bool attention = biases == Biases::kAll || (reads_flag && config.flag("attention_bias"));
  const bool qkv = attention || biases == Biases::kQkv;
  const bool gate = biases == Biases::kAttentionAndMlpFlags && config.flag("mlp_bias");
  const bool mlp = gate || biases == Biases::kAll;
  return {qkv, qkv, qkv, attention, gate, mlp, mlp, false};
}

// Which layers slide, by layer_types.
std::vector<bool> sliding_layers_of(const Json& layer_types, int layers) {
  if (std::ssize(layer_types.as_list()) != layers)
    layer_types.refuse(fmt::format("a list of {} layers", layers));
  std::vector<bool> slides;
  for (const Json& type : layer_types.as_list()) {
    slides.push_back(type.as_text() == "sliding_attention");
    if (!slides.back() && type.as_text() != "full_attention")
      type.refuse("full_attention or sliding_attention");
  }
  return slides;
}

std::vector<int> windows_of(const Json& config, const Family& family, int layers) {
  const bool upper_only = family.windows == WindowRule::kUpperLayers;
  const bool enabled = family.windows >= WindowRule::kAllLayersIfSet
                           ? config.flag("use_sliding_window")
                           : family.windows == WindowRule::kAllLayers;
  const int window =
      enabled ? size_at(config, "sliding_window", family.defaults.sliding_window.value_or(0), INT32_MAX) : 0;
  const Json* full_layers = config.get("max_window_layers");
  const int64_t first = !upper_only ? 0 : full_layers != nullptr ? full_layers->as_integer(0, INT32_MAX) : 28;
  std::vector<int> windows(layers);
  for (int layer = 0; layer < layers; ++layer) windows[layer] = layer >= first ? window : 0;

  const Json* layer_types = config.get("layer_types");
  if (layer_types == nullptr) return windows;
  const std::vector<bool> slides = sliding_layers_of(*layer_types, layers);
  for (int layer = 0; layer < layers; ++layer) {
    if (family.reads_layer_types) windows[layer] = slides[layer] ? window : 0;
    if (slides[layer] != (windows[layer] > 0)) {
      throw InputError(fmt::format("layer_types disagrees with the sliding window of a {} model at layer {}",
                                   family.model_type, layer));
    }
  }
  return windows;
}

std::vector<float> attention_scales_of(const Json& config, const Family& family, const ModelSpec& spec) {
  const bool has_switches = family.block == Block::kLearned;
  const double scale =
      !has_switches || config.flag("scale_attn_weights", true) ? 1 / std::sqrt(spec.head_dim) : 1;
  const bool by_layer = has_switches && config.flag("scale_attn_by_inverse_layer_idx");
  std::vector<float> scales(spec.layers);
  for (int layer = 0; layer < spec.layers; ++layer)
    scales[layer] = static_cast<float>(by_layer ? scale / (layer + 1) : scale);
  return scales;
}

DType stored_dtype_of(const Json& config) {
  const std::string stated = config.text("dtype").value_or(config.text("torch_dtype").value_or(""));
  for (const DType dtype : {DType::kBfloat16, DType::kFloat16}) {
    if (stated == name_of(dtype)) return dtype;
  }
  return DType::kFloat32;
}

ModelSpec spec_of(const Json& config) {
  const Family& family = family_of(config);
  refuse_unsupported_settings(config);
  const bool is_rotary = family.block == Block::kRotary;
  ModelSpec spec;
  spec.family = family.model_type;
  read_sizes(config, family, spec);
  spec.norm = is_rotary ? NormKind::kRms : NormKind::kLayer;
  spec.norm_epsilon = norm_epsilon_of(config, family);
  spec.activation = activation_of(config, family);
  spec.gated_mlp = is_rotary;
  spec.qk_norm = family.qk_norm;
  spec.tied_head = config.flag("tie_word_embeddings", family.defaults.tied_head);
  spec.has_bias = biases_of(config, family.biases);
  read_experts(config, family, spec);
  read_latent_attention(config, family, spec);
  spec.attention_scales = attention_scales_of(config, family, spec);
  if (is_rotary) read_rope(config, family, spec);
  spec.windows = windows_of(config, family, spec.layers);
  // A window as long as the context hides nothing.
  std::ranges::replace_if(spec.windows, [&](int window) { return window >= spec.max_positions; }, 0);
  spec.stored_dtype = stored_dtype_of(config);
  const bool is_early = !config.is_set("quantization_config");
  if (const Json* settings = config.get(is_early ? "compression_config" : "quantization_config");
      settings != nullptr && settings->is_set()) {
    spec.quantization = within(settings->key(), [&] {
      return read_quantization(*settings, is_early ? "compressed-tensors" : "", spec);
    });
  }
  return spec;
}

}  // namespace

ModelSpec read_spec(const std::filesystem::path& folder) {
  const std::filesystem::path path = folder / "config.json";
  std::error_code ignored;
  if (!exists(path, ignored) && exists(folder / "adapter_config.json", ignored)) {
    throw InputError(
        fmt::format("{} holds an adapter, not a model: serve its base model, with --adapter NAME={}",
                    folder.string(), folder.string()));
  }
  const MappedFile file(path);
  ModelSpec spec = within(path.string(), [&] { return spec_of(Json::parse(file.bytes())); });
  const std::filesystem::path apart = folder / kQuantizeConfigFile;
  if (spec.quantization.scheme || !exists(apart, ignored)) return spec;
  const MappedFile settings(apart);
  spec.quantization =
      within(apart.string(), [&] { return read_quantization(Json::parse(settings.bytes()), "gptq", spec); });
  return spec;
}

}  // namespace lorafleet::model
