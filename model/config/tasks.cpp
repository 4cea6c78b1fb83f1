// Follows transformers' defaults for labels, and sentence-transformers' for pooling.
#include "model/config/tasks.h"

#include <fmt/format.h>

namespace lorafleet::model {
namespace {

Pooling pooling_in(const Json& config) {
  std::vector<std::string> modes;
  if (const Json* stated = config.get("pooling_mode")) {
    for (const Json& mode : stated->as_one_or_list()) modes.push_back(mode.as_text());
  }
  constexpr std::string_view kFlag = "pooling_mode_";
  for (const Json& member : config.as_members()) {
    if (member.key().starts_with(kFlag) && member.is_set())
      modes.push_back(member.key().substr(kFlag.size()));
  }
  if (modes.size() != 1) throw InputError(fmt::format("it must set one pooling mode, not {}", modes.size()));
  const std::string& mode = modes.front();
  if (mode == "lasttoken") return Pooling::kLast;
  if (mode == "mean" || mode == "mean_tokens") return Pooling::kMean;
  if (mode == "weightedmean" || mode == "weightedmean_tokens") return Pooling::kWeightedMean;
  throw InputError(
      fmt::format("the pooling {} is not supported; lasttoken, mean and weightedmean are", in_quotes(mode)));
}

bool normalizes(const Json& modules) {
  bool found = false;
  for (const Json& module : modules.as_list()) {
    const std::string& type = module.at("type").as_text();
    found |= type.ends_with(".Normalize");
    if (!type.ends_with(".Normalize") && !type.ends_with(".Transformer") && !type.ends_with(".Pooling"))
      throw InputError(fmt::format("the module {} is not supported", in_quotes(type)));
  }
  return found;
}

}  // namespace

TaskSpec read_classifier(const Json* config, int classes) {
  const Json* names = config != nullptr ? config->get("id2label") : nullptr;
  const int named = names != nullptr ? static_cast<int>(names->as_members().size()) : 0;
  if (classes == 0) {
    const Json* stated = config != nullptr ? config->get("num_labels") : nullptr;
    classes = named > 0           ? named
              : stated != nullptr ? static_cast<int>(stated->as_integer(1, kMaxClasses))
                                  : 2;
  }
  if (classes > kMaxClasses)
    throw InputError(fmt::format("{} classes are over the limit of {}", classes, kMaxClasses));
  if (named > 0 && named != classes)
    throw InputError(fmt::format("id2label has {} labels, and the head has {} classes", named, classes));
  TaskSpec task{.kind = TaskKind::kClassify, .pooling = Pooling::kLast};
  for (int index = 0; index < classes; ++index)
    task.labels.push_back(named > 0 ? names->at(std::to_string(index)).as_text()
                                    : fmt::format("LABEL_{}", index));
  const std::string problem = config != nullptr ? config->text("problem_type").value_or("") : "";
  if (classes == 1 || problem == "multi_label_classification") task.activation = ScoreActivation::kSigmoid;
  if (problem == "regression") task.activation = ScoreActivation::kNone;
  if (const Json* pad = config != nullptr ? config->get("pad_token_id") : nullptr)
    task.pad_token = static_cast<int32_t>(pad->as_integer(-1, INT32_MAX));
  return task;
}

std::optional<TaskSpec> read_embedder(const std::function<std::optional<Json>(const char*)>& read) {
  const std::optional<Json> pooling = read(kPoolingPath);
  const std::optional<Json> modules = read(kModulesFile);
  if (!pooling && modules)
    throw InputError(fmt::format("there is {}, but no {}", kModulesFile, kPoolingPath));
  if (!pooling) return std::nullopt;
  TaskSpec task{.kind = TaskKind::kEmbed,
                .pooling = within(kPoolingPath, [&] { return pooling_in(*pooling); }),
                .normalized = modules && within(kModulesFile, [&] { return normalizes(*modules); })};
  if (const std::optional<Json> prompts = read(kPromptsFile)) {
    within(kPromptsFile, [&] {
      if (const auto name = prompts->text("default_prompt_name"))
        task.prefix = prompts->at("prompts").at(*name).as_text();
    });
  }
  if (!task.prefix.empty() && task.pooling != Pooling::kLast && !pooling->flag("include_prompt", true))
    throw InputError(fmt::format("{}: a mean without the default prompt is not supported", kPoolingPath));
  return task;
}

}  // namespace lorafleet::model
