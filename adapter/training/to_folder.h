// Writes a training run's weights as PEFT saves an adapter.
#pragma once

#include <filesystem>

#include "adapter/training/plan.h"

namespace lorafleet::model {

// `folder` exists. `base_name` goes into the config. Throws InputError if the files cannot be written.
void write_peft_folder(const ModelSpec& spec, const TrainingPlan& plan, std::span<const float> weights,
                       const std::string& base_name, const std::filesystem::path& folder);

}  // namespace lorafleet::model
