// PEFT keeps adding variants under peft_type LORA, so a key that is set and in none of these lists is
// refused.
#include "adapter/peft/features.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cctype>

namespace lorafleet::model {
namespace {

using namespace std::string_view_literals;

constexpr size_t kMaxReasons = 8;

// Read here, by Targeting or by read_adapter.
constexpr std::array kReadKeys = {"peft_type"sv,
                                  "task_type"sv,
                                  "init_lora_weights"sv,
                                  "bias"sv,
                                  "r"sv,
                                  "lora_alpha"sv,
                                  "use_rslora"sv,
                                  "rank_pattern"sv,
                                  "alpha_pattern"sv,
                                  "target_modules"sv,
                                  "target_parameters"sv,
                                  "exclude_modules"sv,
                                  "layers_to_transform"sv,
                                  "layers_pattern"sv,
                                  "ensure_weight_tying"sv,
                                  "use_dora"sv,
                                  "lora_bias"sv,
                                  "modules_to_save"sv,
                                  "trainable_token_indices"sv,
                                  "base_model_name_or_path"sv,
                                  "alora_invocation_tokens"sv,
                                  "model_type"sv};

// These describe training, or an initialization that init_lora_weights decides on. PEFT corrects
// fan_in_fan_out from the layer's type, and derives the two lists of ties from ensure_weight_tying.
constexpr std::array kInertKeys = {
    "lora_dropout"sv,    "inference_mode"sv,    "revision"sv,          "auto_mapping"sv,
    "peft_version"sv,    "fan_in_fan_out"sv,    "merge_weights"sv,     "megatron_core"sv,
    "megatron_config"sv, "runtime_config"sv,    "qalora_group_size"sv, "eva_config"sv,
    "loftq_config"sv,    "corda_config"sv,      "astra_config"sv,      "lora_ga_config"sv,
    "velora_config"sv,   "monteclora_config"sv, "modules_to_tie"sv,    "target_modules_to_tie"sv};

struct Named {
  std::string_view key;
  std::string_view name;
};

constexpr std::array<Named, 6> kUnsupportedKeys = {{
    {"layer_replication", "repeating layers"},
    {"use_qalora", "QALoRA"},
    {"use_bdlora", "BD-LoRA"},
    {"kasa_config", "KaSA"},
    {"arrow_config", "Arrow routing"},
    {"enable_lora", "the grouped layout of 2023"},
}};

// By the start of init_lora_weights. PEFT can convert these to plain LoRA.
constexpr std::array<Named, 5> kBaseChangingInits = {{
    {"pissa", "PiSSA"},
    {"olora", "OLoRA"},
    {"corda", "CorDA"},
    {"astra", "Astra"},
    {"lora_ga", "LoRA-GA"},
}};

constexpr std::array kPlainInits = {"gaussian"sv, "eva"sv, "orthogonal"sv, "mica"sv, "nora"sv};

constexpr std::array<Named, 3> kOtherTasks = {{
    {"TOKEN_CLS", "a token classifier"},
    {"QUESTION_ANS", "an answer extractor"},
    {"SEQ_2_SEQ_LM", "an encoder-decoder"},
}};

bool is_among(std::span<const std::string_view> names, std::string_view name) {
  return std::ranges::find(names, name) != names.end();
}

const Named* find_among(std::span<const Named> table, std::string_view key) {
  const auto found = std::ranges::find(table, key, &Named::key);
  return found != table.end() ? &*found : nullptr;
}

std::string lower_case(std::string text) {
  for (char& c : text) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return text;
}

void check_type(const Json& config) {
  const Json& type = config.at("peft_type");
  if (type.as_text() == "LORA") return;
  const std::string_view name = type.as_text() == "ADALORA" ? " (AdaLoRA)" : "";
  throw InputError(fmt::format("the peft_type {}{} is not supported; only LORA is", type.shown(), name));
}

void check_task(const Json& config, std::vector<std::string>& warnings) {
  const std::string task = config.text("task_type").value_or("CAUSAL_LM");
  if (const Named* other = find_among(kOtherTasks, task)) {
    throw InputError(fmt::format(
        "the adapter is {} (task_type {}); only CAUSAL_LM, SEQ_CLS and FEATURE_EXTRACTION are served",
        other->name, task));
  }
  if (task != "CAUSAL_LM" && task != "SEQ_CLS" && task != "FEATURE_EXTRACTION")
    warnings.push_back(fmt::format("the task_type {} is unknown, and taken for CAUSAL_LM", in_quotes(task)));
}

void check_init(const Json& config) {
  const Json* stated = config.get("init_lora_weights");
  if (stated == nullptr || stated->kind() == Json::Kind::kBool) return;
  const std::string init = lower_case(stated->as_text());
  if (is_among(kPlainInits, init)) return;
  for (const auto& [start, name] : kBaseChangingInits) {
    if (!init.starts_with(start)) continue;
    throw InputError(
        fmt::format("{} (init_lora_weights {}) changed the base model in training, so the adapter does not "
                    "fit the original; convert "
                    "it to plain LoRA with PEFT's save_pretrained(..., "
                    "path_initial_model_for_weight_conversion=INITIAL_ADAPTER)",
                    name, stated->shown()));
  }
  if (init == "loftq") {
    throw InputError(
        "LoftQ (init_lora_weights \"loftq\") replaced the base model with a quantized one; serve the base "
        "that LoftQ saved, and set init_lora_weights to true");
  }
  throw InputError(fmt::format("the init_lora_weights {} is unknown, and may have changed the base model",
                               stated->shown()));
}

void check_variants(const Json& config) {
  const std::string bias = config.text("bias").value_or("none");
  if (bias != "none" && bias != "all" && bias != "lora_only")
    config.at("bias").refuse("none, all or lora_only");
  const bool use_dora = config.flag("use_dora");
  if (config.flag("lora_bias") && use_dora)
    throw InputError("use_dora and lora_bias are both set, which PEFT does not allow");
  if (config.is_set("target_parameters") && (use_dora || config.flag("lora_bias"))) {
    throw InputError(fmt::format("target_parameters and {} are both set, which PEFT does not allow",
                                 use_dora ? "use_dora" : "lora_bias"));
  }
}

}  // namespace

std::vector<std::string> check_features(const Json& config, bool ignore_unknown_keys) {
  std::vector<std::string> warnings;
  check_type(config);
  check_task(config, warnings);
  check_init(config);
  check_variants(config);

  std::vector<std::string> reasons;
  for (const Json& member : config.as_members()) {
    const std::string& key = member.key();
    // An empty object still switches these variants on, with their defaults.
    const bool is_on =
        member.is_set() || (member.kind() == Json::Kind::kObject &&
                            (key == "kasa_config" || key == "arrow_config" || key == "use_bdlora"));
    if (!is_on || is_among(kReadKeys, key) || is_among(kInertKeys, key) || reasons.size() == kMaxReasons)
      continue;
    const Named* feature = find_among(kUnsupportedKeys, key);
    if (feature == nullptr && (ignore_unknown_keys || key.starts_with("unsloth_"))) {
      if (warnings.size() < kMaxReasons)
        warnings.push_back(fmt::format("the key {} is not PEFT's, and has no effect", in_quotes(key)));
      continue;
    }
    reasons.push_back(feature != nullptr
                          ? fmt::format("{} ({} {}) is not supported", feature->name, key, member.shown())
                          : fmt::format("the unknown key {} is set to {}, and may change the arithmetic; if "
                                        "it does not, upload with ignore_unknown_keys",
                                        in_quotes(key), member.shown()));
  }
  if (!reasons.empty()) throw InputError(fmt::to_string(fmt::join(reasons, "; ")));

  if (config.is_set("model_type"))
    warnings.emplace_back("the key model_type is not PEFT's, and has no effect");
  return warnings;
}

}  // namespace lorafleet::model
