// Reads config.json into a ModelSpec, as transformers would read it.
#include <fmt/format.h>
#include <strings.h>

#include <array>

#include "base/json.h"
#include "base/mapped_file.h"
#include "base/signature.h"
#include "base/strings/suggest.h"
#include "model/config/parts.h"
#include "model/config/tasks.h"
#include "model/family.h"
#include "model/quantization/scheme.h"
#include "model/spec.h"
#include "model/vision/spec.h"

namespace lorafleet::model {
namespace {

constexpr std::string_view kClassifierEnding = "ForSequenceClassification";

// `whole` is the config, and `text` its part for the decoder, which may be all of it.
const Family& family_of(const Json& whole, const Json& text, const Wrapper* wrapper) {
  const Json* architectures = whole.get("architectures");
  const auto find = [&]() -> const Family* { return &family_named(text.at("model_type").as_text()); };
  if (architectures == nullptr) return *find();

  const Family& family = *within("the architecture " + architectures->shown(), find);
  for (const Json& architecture : architectures->as_one_or_list()) {
    // Early Llama checkpoints say LLaMAForCausalLM.
    const auto is = [&](std::string_view name) {
      return strcasecmp(architecture.as_text().c_str(), std::string(name).c_str()) == 0;
    };
    if (is(family.architecture) || is(family.headless_architecture)) continue;
    if (architecture.as_text().ends_with(kClassifierEnding)) continue;
    if (family.model_type == "ernie4_5" && is("Ernie4_5_ForCausalLM")) continue;  // Paddle's spelling.
    if (wrapper != nullptr && is(wrapper->architecture)) continue;
    throw InputError(fmt::format("the architecture {} is not supported; a {} model must be a {}",
                                 architecture.shown(), whole.at("model_type").as_text(),
                                 wrapper != nullptr ? wrapper->architecture : family.architecture));
  }
  return family;
}

void refuse_unsupported_settings(const Json& config, const Family& family) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 5> kUnsupported = {{
      {"quantization", "MLX's quantized weights"},
      {"add_cross_attention", "cross-attention layers"},
      {"pruned_heads", "pruned attention heads"},
      {"per_layer_config", "settings for single layers"},
      {"transformers_weights", "weight files under other names"},
  }};
  for (const auto& [key, what] : kUnsupported) {
    if (!config.is_set(key) || (key == "per_layer_config" && family.reads_per_layer_config)) continue;
    throw InputError(fmt::format("{} are not supported: {} is {}", what, key, config.at(key).shown()));
  }
  if (!config.flag("is_causal", true))
    throw InputError("attention both ways is not supported: is_causal is false");
}

DType stored_dtype_of(const Json& config) {
  const std::string stated = config.text("dtype").value_or(config.text("torch_dtype").value_or(""));
  for (const DType dtype : {DType::kBfloat16, DType::kFloat16}) {
    if (stated == name_of(dtype)) return dtype;
  }
  return DType::kFloat32;
}

void read_task(const Json& whole, const Json& config, const Family& family, ModelSpec& spec) {
  const std::string architecture =
      whole.is_set("architectures") ? whole.at("architectures").as_one_or_list().front().as_text() : "";
  if (architecture.ends_with(kClassifierEnding)) {
    spec.task = read_classifier(&whole, 0);
    spec.has_head = false;
  } else if (architecture == family.headless_architecture) {
    spec.task.kind = TaskKind::kEmbed;
    spec.has_head = spec.tied_head;
  }
  if (!spec.has_head) spec.tied_head = true;  // So that none is looked for.
  if (const Json* pad = config.get("pad_token_id"); pad != nullptr && pad->kind() == Json::Kind::kInteger)
    spec.task.pad_token = static_cast<int32_t>(pad->as_integer(INT32_MIN, INT32_MAX));
}

void read_pooling(const std::filesystem::path& folder, ModelSpec& spec) {
  const auto read = [&](const char* name) -> std::optional<Json> {
    std::error_code ignored;
    if (!exists(folder / name, ignored)) return std::nullopt;
    return within(name, [&] { return Json::parse_any(characters_of(MappedFile(folder / name).bytes())); });
  };
  try {
    std::optional<TaskSpec> task = read_embedder(read);
    if (!task) return;
    task->pad_token = spec.task.pad_token;
    spec.task = std::move(*task);
  } catch (const InputError& error) {
    spec.why_no_embeddings = error.what();  // It may still generate.
  }
}

ModelSpec spec_of(const Json& whole, const Json& config, const Wrapper* wrapper) {
  const Family& family = family_of(whole, config, wrapper);
  refuse_unsupported_settings(config, family);
  ModelSpec spec = family.read(config);
  spec.family = family.model_type;
  spec.multimodal = wrapper != nullptr;
  if (wrapper != nullptr) spec.text_module = wrapper->text_module;
  for (const BiasSwitch& bias : family.bias_switches) {
    if (config.flag(bias.key)) set_biases(spec, bias.modules());
  }
  check_layer_types(config, spec);
  read_task(whole, config, family, spec);
  // A window as long as the context hides nothing.
  for (LayerSpec& layer : spec.layers) {
    if (layer.window >= spec.max_positions) layer.window = 0;
  }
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

// The rotary settings have two names. An override under either replaces both, and keeps the base frequency
// unless it gives one.
void replace_rope(Json& config, const Json& overrides) {
  const bool replaces_group =
      overrides.find("rope_scaling") != nullptr || overrides.find("rope_parameters") != nullptr;
  for (const char* name : {"rope_parameters", "rope_scaling"}) {
    if (!config.is_set(name) || config.at(name).find("full_attention") != nullptr) continue;
    Json group = config.at(name);
    for (const char* key : {"rope_theta", "partial_rotary_factor"}) {
      if (const Json* value = group.get(key)) config.set(*value);
      group.erase(key);
    }
    config.set(std::move(group));
    if (replaces_group) config.erase(name);
  }
}

void override_members(Json& config, const Json& overrides) {
  std::vector<std::string> keys = {"rope_parameters", "rope_scaling", "rope_theta"};
  for (const Json& member : config.as_members()) keys.push_back(member.key());
  replace_rope(config, overrides);
  for (const Json& member : overrides.as_members()) {
    if (member.key() == "text_config") {
      override_members(config, member);
      continue;
    }
    const std::string_view meant = closest_name(member.key(), keys);
    // Token ids have names that differ by one letter.
    if (!meant.empty() && meant != member.key() && !member.key().ends_with("_token_id"))
      throw InputError(
          fmt::format("it has no {} to override (did you mean {}?)", in_quotes(member.key()), meant));
    config.set(member);
  }
}

// With what only the outer config says.
Json text_config_of(const Json& whole, const Wrapper& wrapper) {
  Json text = whole.at("text_config");
  const Json usual =
      Json::parse_any(fmt::format(R"({{"model_type":"{}","tie_word_embeddings":true}})", wrapper.text_type));
  if (text.get("model_type") == nullptr) text.set(usual.at("model_type"));
  if (wrapper.tied_head) text.set(usual.at("tie_word_embeddings"));
  for (const char* key : {"dtype", "torch_dtype", "quantization", "quantization_config", "compression_config",
                          "tie_word_embeddings"}) {
    if (const Json* value = whole.get(key)) text.set(*value);
  }
  return text;
}

ModelSpec spec_of(const std::filesystem::path& folder, const Json& whole, std::string_view overrides) {
  const Wrapper* wrapper = wrapper_named(whole.text("model_type").value_or(""));
  Json config = wrapper != nullptr ? text_config_of(whole, *wrapper) : whole;
  if (!overrides.empty()) override_members(config, Json::parse(std::as_bytes(std::span(overrides))));
  ModelSpec spec = spec_of(wrapper != nullptr ? whole : config, config, wrapper);
  if (wrapper != nullptr) read_vision(folder, whole, config, spec);
  if (spec.task.kind != TaskKind::kClassify) read_pooling(folder, spec);
  return spec;
}

}  // namespace

ModelSpec read_spec(const std::filesystem::path& folder, std::string_view overrides) {
  const std::filesystem::path path = folder / "config.json";
  std::error_code ignored;
  if (!exists(path, ignored) && exists(folder / "adapter_config.json", ignored)) {
    throw InputError(
        fmt::format("{} holds an adapter, not a model: serve its base model, with --adapter NAME={}",
                    folder.string(), folder.string()));
  }
  const MappedFile file(path);
  ModelSpec spec =
      within(path.string(), [&] { return spec_of(folder, Json::parse(file.bytes()), overrides); });
  for (const auto& [name, method] :
       {std::pair(kModelOptConfigFile, "modelopt"), {kQuantizeConfigFile, "gptq"}}) {
    const std::filesystem::path apart = folder / name;
    if (spec.quantization.scheme || !exists(apart, ignored)) continue;
    const MappedFile settings(apart);
    spec.quantization = within(apart.string(), [&, of = method] {
      return read_quantization(Json::parse(settings.bytes()), of, spec);
    });
  }
  return spec;
}

}  // namespace lorafleet::model
