// The files of a merged checkpoint besides its weights: configs, the tokenizer and the chat template.
#pragma once

#include <filesystem>
#include <map>
#include <span>
#include <string>

#include "adapter/adapter.h"

namespace lorafleet::model {

// Contents by name. `merged` is the base's spec with the result's vocabulary, tie, biases and type. The text
// files among `own` take the place of the base's. Throws InputError.
std::map<std::string, std::string> side_files(const std::filesystem::path& model, const ModelSpec& merged,
                                              std::span<const AdapterFile> own);

}  // namespace lorafleet::model
