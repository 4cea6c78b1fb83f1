// Reads what a classifier's config.json says of its labels, and sentence-transformers' files.
#pragma once

#include <array>
#include <functional>
#include <optional>

#include "base/json.h"
#include "model/task.h"

namespace lorafleet::model {

inline constexpr const char* kModulesFile = "modules.json";
inline constexpr const char* kPoolingPath = "1_Pooling/config.json";
inline constexpr const char* kPromptsFile = "config_sentence_transformers.json";
inline constexpr std::array kEmbeddingFiles = {kModulesFile, kPoolingPath, kPromptsFile};

inline constexpr int kMaxClasses = 1 << 14;

// `config` may be null. If `classes` is 0, the config gives their number. Both throw InputError.
TaskSpec read_classifier(const Json* config, int classes);

// Nothing without the file of the pooling. `read` gives nothing for a file that is absent.
std::optional<TaskSpec> read_embedder(const std::function<std::optional<Json>(const char* path)>& read);

}  // namespace lorafleet::model
