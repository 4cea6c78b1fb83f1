// Follows PEFT's check_target_module_exists and get_pattern_key.
#include "adapter/peft/targeting.h"

#include <fmt/format.h>
#include <strings.h>

#include <algorithm>
#include <cmath>

namespace lorafleet::model {
namespace {

constexpr int kMaxLoraRank = 1 << 24;  // Keeps tile arithmetic within int. Such an adapter fits no pool.

// What follows each dot of a path.
std::vector<std::string_view> endings_of(std::string_view path) {
  std::vector<std::string_view> endings;
  for (size_t dot = path.find('.'); dot != std::string_view::npos; dot = path.find('.', dot + 1)) {
    endings.push_back(path.substr(dot + 1));
  }
  return endings;
}

double rank_in(const Json& value) { return static_cast<double>(value.as_integer(1, kMaxLoraRank)); }

double alpha_in(const Json& value) {
  if (std::abs(value.as_number()) > 1e30) value.refuse("a number that float32 can hold");
  return value.as_number();
}

}  // namespace

ModuleSet::ModuleSet(const Json& setting, const std::shared_ptr<PatternBudget>& budget) {
  if (setting.kind() == Json::Kind::kText) {
    pattern_.emplace(setting.key(), setting.as_text(), budget);
    return;
  }
  for (const Json& name : setting.as_list()) names_.insert(name.as_text());
}

bool ModuleSet::has_whole(ModulePaths paths) const {
  return std::ranges::any_of(paths, [&](const std::string& path) {
    return pattern_ ? pattern_->matches_all(path) : names_.contains(path);
  });
}

bool ModuleSet::has_ending(ModulePaths paths) const {
  return std::ranges::any_of(paths, [&](const std::string& path) {
    return std::ranges::any_of(endings_of(path),
                               [&](std::string_view ending) { return names_.contains(ending); });
  });
}

bool ModuleSet::has_around(ModulePaths paths) const {
  if (names_.empty()) return false;
  for (std::string path : paths) {
    for (size_t end = path.size(); end != std::string::npos; end = path.rfind('.')) {
      path.resize(end);
      if (has_whole({&path, 1}) || has_ending({&path, 1})) return true;
    }
  }
  return false;
}

bool ModuleSet::has_last_letters(ModulePaths paths) const {
  for (std::string_view path : paths) {
    for (; !names_.empty() && !path.empty(); path.remove_prefix(1)) {
      if (names_.contains(path)) return true;
    }
  }
  return false;
}

bool ModuleSet::names_an_end() const {
  const auto is_named = [&](std::string_view end) {
    if (pattern_) return pattern_->matches_all(end);
    return std::ranges::any_of(
        names_, [&](std::string_view name) { return name.substr(name.rfind('.') + 1) == end; });
  };
  return is_named("embed_tokens") || is_named(kHeadName);
}

std::vector<std::string> ModuleSet::names_without(std::span<const std::string> paths) const {
  std::set<std::string_view> unused(names_.begin(), names_.end());
  for (const std::string& path : paths) {
    unused.erase(path);
    for (const std::string_view ending : endings_of(path)) unused.erase(ending);
  }
  return {unused.begin(), unused.end()};
}

Targeting::Targeting(const Json& config, const Family& family) : rank_stabilized_(config.flag("use_rslora")) {
  read_targets(config, family);
  read_layer_filter(config, family.names);
  const auto read = [&](std::string_view key, std::string_view patterns_key,
                        double (*value_in)(const Json&)) {
    PerModule values;
    if (const Json* usual = config.find(key)) values.usual = value_in(*usual);
    if (!config.is_set(patterns_key)) return values;
    for (const Json& member : config.at(patterns_key).as_members()) {
      const double value = within(patterns_key, [&] { return value_in(member); });
      values.others.emplace_back(Pattern(patterns_key, member.key(), budget_), value);
    }
    return values;
  };
  ranks_ = read("r", "rank_pattern", rank_in);
  alphas_ = read("lora_alpha", "alpha_pattern", alpha_in);
}

void Targeting::read_targets(const Json& config, const Family& family) {
  if (config.is_set("exclude_modules")) excluded_ = ModuleSet(config.at("exclude_modules"), budget_);
  if (config.is_set("modules_to_save")) {
    const Json& saved = config.at("modules_to_save");
    if (saved.kind() != Json::Kind::kList) saved.refuse("a list of names");
    saved_ = ModuleSet(saved, budget_);
  }
  if (config.is_set("target_parameters")) {
    const Json& parameters = config.at("target_parameters");
    if (parameters.kind() != Json::Kind::kList) parameters.refuse("a list of names");
    parameters_ = ModuleSet(parameters, budget_);
  }
  const Json* targets = config.get("target_modules");
  if (targets == nullptr) {
    // PEFT saves the defaults that it used, and wants none beside target_parameters.
    if (config.is_set("target_parameters")) return;
    if (family.lora_targets.empty()) {
      throw InputError(
          fmt::format("target_modules is missing, and PEFT has no default for {}", family.model_type));
    }
    targets_ = ModuleSet(family.lora_targets);
  } else if (targets->kind() == Json::Kind::kText &&
             strcasecmp(targets->as_text().c_str(), "all-linear") == 0) {
    all_linear_ = true;
  } else {
    targets_ = ModuleSet(*targets, budget_);
  }
}

void Targeting::read_layer_filter(const Json& config, const WeightNames& names) {
  if (!config.is_set("layers_to_transform")) return;
  layers_.emplace();
  for (const Json& layer : config.at("layers_to_transform").as_one_or_list())
    layers_->insert(layer.as_integer(0, INT32_MAX));
  if (!config.is_set("layers_pattern")) return;

  // A pattern names the list that the index counts in, and a model has one.
  const std::string list = body_path(names, names.layers);
  const auto names_the_list = [&](const Json& pattern) {
    const Pattern compiled("layers_pattern", pattern.as_text(), budget_);
    return compiled.matches_tail(list) ||
           std::ranges::any_of(wrapped_paths(list),
                               [&](const std::string& path) { return compiled.matches_tail(path); });
  };
  const Json& patterns = config.at("layers_pattern");
  if (std::ranges::none_of(patterns.as_one_or_list(), names_the_list)) {
    patterns.refuse(fmt::format("this model's name for its layers, \"{}\"", names.layers));
  }
}

bool Targeting::excludes(ModulePaths paths) const {
  return excluded_.has_whole(paths) || excluded_.has_ending(paths) || saved_.has_around(paths);
}

bool Targeting::selects_projection(int layer, ModulePaths paths) const {
  if (excludes(paths)) return false;
  if (all_linear_ || targets_.has_whole(paths)) return true;
  return targets_.has_ending(paths) && (!layers_ || layers_->contains(layer));
}

bool Targeting::selects_outside_layers(ModulePaths paths) const {
  return !excludes(paths) && (targets_.has_whole(paths) || (!layers_ && targets_.has_ending(paths)));
}

double Targeting::PerModule::value_for(ModulePaths paths) const {
  for (const auto& [pattern, value] : others) {
    for (const std::string& path : paths) {
      if (pattern.matches_tail(path)) return value;
    }
  }
  return usual;
}

int Targeting::lora_rank(ModulePaths paths) const { return static_cast<int>(ranks_.value_for(paths)); }

float Targeting::scale(ModulePaths paths, int lora_rank) const {
  return static_cast<float>(alphas_.value_for(paths) / (rank_stabilized_ ? std::sqrt(lora_rank) : lora_rank));
}

}  // namespace lorafleet::model
