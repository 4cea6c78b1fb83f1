// The file is the whole model's config. Of it, the shapes and the section peft.lora_tuning concern an
// adapter.
#include "adapter/import/nemo_config.h"

#include <fmt/format.h>
#include <yaml-cpp/yaml.h>

#include <cmath>
#include <map>

#include "base/json.h"
#include "base/signature.h"

namespace lorafleet::model {
namespace {

constexpr size_t kMaxBytes = 1 << 20;

// A mapping's members that are not null. Each is taken once, so that those left are the unknown ones.
class Section {
 public:
  Section(const YAML::Node& node, std::string_view name) {
    if (!node.IsMap()) throw InputError(fmt::format("{} must be a mapping", name));
    for (const auto& member : node) {
      if (!members_.emplace(member.first.Scalar(), member.second).second)
        throw InputError(fmt::format("{} has the key {} twice", name, in_quotes(member.first.Scalar())));
    }
    std::erase_if(members_, [](const auto& member) { return member.second.IsNull(); });
  }

  bool has(const std::string& key) const { return members_.contains(key); }

  std::optional<Section> section(const std::string& key) {
    auto member = members_.extract(key);
    return member.empty() ? std::nullopt : std::optional(Section(member.mapped(), key));
  }

  template <class Value>
  std::optional<Value> take(const std::string& key, std::string_view expected) {
    auto member = members_.extract(key);
    if (member.empty()) return std::nullopt;
    try {
      return member.mapped().as<Value>();
    } catch (const YAML::BadConversion&) {
      const bool is_scalar = member.mapped().IsScalar();
      throw InputError(fmt::format("{} must be {}{}", key, expected,
                                   is_scalar ? ", not " + in_quotes(member.mapped().Scalar()) : ""));
    }
  }

  // OmegaConf's ${...} for a key of this section, as NeMo's own configs write alpha.
  void resolve(const std::string& key, const std::string& other) {
    if (!has(key) || !has(other)) return;
    const std::string& text = members_.at(key).Scalar();
    if (text.starts_with("${") && text.ends_with("." + other + "}"))
      members_.at(key).reset(members_.at(other));
  }

  void refuse_rest(const std::set<std::string_view>& harmless) const {
    for (const auto& [key, value] : members_) {
      const bool is_unset =
          value.IsScalar() ? value.Scalar().empty() || !value.as<bool>(true) : value.size() == 0;
      if (!is_unset && !harmless.contains(key))
        throw InputError(fmt::format("the key {} is unknown, and may change the result", in_quotes(key)));
    }
  }

 private:
  std::map<std::string, YAML::Node> members_;
};

void check_model(Section& model, const ModelSpec& spec) {
  const std::initializer_list<std::pair<const char*, int>> sizes = {{"num_layers", spec.layer_count()},
                                                                    {"hidden_size", spec.hidden},
                                                                    {"num_attention_heads", spec.heads},
                                                                    {"num_query_groups", spec.kv_heads},
                                                                    {"kv_channels", spec.head_dim}};
  for (const auto& [key, size] : sizes) {
    if (const int stated = model.take<int>(key, "an integer").value_or(size); stated != size) {
      throw InputError(fmt::format(
          "{} is {}, and the base model's is {}; was the adapter trained on another?", key, stated, size));
    }
  }
  if (model.take<bool>("rotary_interleaved", "true or false").value_or(false))
    throw InputError("rotary_interleaved orders the rows of queries and keys unlike the base model's");
}

std::set<Linear> targets_named(const std::vector<std::string>& names) {
  const std::map<std::string_view, std::set<Linear>> groups = {
      {"attention_qkv", {Linear::kQkv}},
      {"attention_dense", {Linear::kOutput}},
      {"mlp_fc1", {Linear::kGateUp}},
      {"mlp_fc2", {Linear::kDown}},
      {"attention", {Linear::kQkv, Linear::kOutput}},
      {"mlp", {Linear::kGateUp, Linear::kDown}},
      {"all", {Linear::kQkv, Linear::kOutput, Linear::kGateUp, Linear::kDown}}};
  std::set<Linear> targets;
  for (const std::string& name : names) {
    const auto group = groups.find(name);
    if (group == groups.end())
      throw InputError(fmt::format("target_modules has the unknown name {}", in_quotes(name)));
    targets.insert(group->second.begin(), group->second.end());
  }
  return targets;
}

void read_scale(Section& lora, const std::string& rank_key, NemoConfig& config) {
  lora.resolve("alpha", rank_key);
  config.lora_rank = lora.take<int>(rank_key, "an integer");
  if (config.lora_rank && (*config.lora_rank < 1 || *config.lora_rank > kMaxNemoRank))
    throw InputError(
        fmt::format("{} must be from 1 to {}, not {}", rank_key, kMaxNemoRank, *config.lora_rank));
  config.alpha = lora.take<double>("alpha", "a number");
  if (config.alpha && !(std::abs(*config.alpha) < 1e20))
    throw InputError(fmt::format("alpha must be a number that float32 can hold, not {}", *config.alpha));
}

NemoConfig read_lora_tuning(Section lora, const ModelSpec& spec) {
  NemoConfig config;
  read_scale(lora, "adapter_dim", config);
  if (const auto names = lora.take<std::vector<std::string>>("target_modules", "a list of names"))
    config.targets = targets_named(*names);
  if (const auto variant = lora.take<std::string>("variant", "nemo or canonical")) {
    config.is_canonical = *variant == "canonical";
    if (*variant != "canonical" && *variant != "nemo")
      throw InputError(fmt::format("variant must be nemo or canonical, not {}", in_quotes(*variant)));
  }
  const auto layers = lora.take<std::vector<int>>("layer_selection", "a list of numbers");
  for (const int layer : layers.value_or(std::vector<int>())) {
    if (layer < 1 || layer > spec.layer_count())
      throw InputError(
          fmt::format("layer_selection has {}, and the layers are 1 to {}", layer, spec.layer_count()));
    config.layers.insert(layer - 1);
  }
  config.is_tied = lora.take<bool>("weight_tying", "true or false").value_or(false);
  if (lora.take<std::string>("position_embedding_strategy", "a name") && config.is_tied)
    throw InputError(
        "weight_tying with a position_embedding_strategy is not plain LoRA, and is not supported");
  lora.refuse_rest(
      {"adapter_dropout", "dropout_position", "column_init_method", "row_init_method", "a2a_experimental"});
  return config;
}

NemoConfig read_root(Section root, const ModelSpec& spec) {
  // A training recipe, and TensorRT-LLM's mock, put the model's keys in a section.
  Section model = root.has("peft") ? root : root.section("model").value_or(root);
  check_model(model, spec);
  if (std::optional<Section> peft = model.section("peft")) {
    const std::string scheme = peft->take<std::string>("peft_scheme", "a name").value_or("lora");
    if (scheme != "lora" && scheme != "qlora")
      throw InputError(fmt::format("the peft_scheme {} is not supported; only lora is", in_quotes(scheme)));
    if (std::optional<Section> lora = peft->section("lora_tuning")) return read_lora_tuning(*lora, spec);
  }
  NemoConfig config;
  if (std::optional<Section> lora = root.section("lora")) {
    read_scale(*lora, "rank", config);
    lora->refuse_rest({"target_modules", "dropout"});
  }
  if (!config.alpha)
    config.warnings.emplace_back("its config has no peft.lora_tuning, so its scale is taken for 1");
  return config;
}

}  // namespace

NemoConfig read_nemo_config(std::span<const std::byte> yaml, const ModelSpec& spec) {
  refuse_placeholder(yaml);
  if (yaml.size() > kMaxBytes) throw InputError(fmt::format("it has over {} bytes", kMaxBytes));
  try {
    return read_root(Section(YAML::Load(std::string(characters_of(yaml))), "the file"), spec);
  } catch (const YAML::Exception& error) {
    throw InputError(fmt::format("not valid YAML: {} at line {}", in_quotes(error.msg), error.mark.line + 1));
  }
}

}  // namespace lorafleet::model
