// Gives every key of adapter_config.json a verdict: computed, without effect, or refused.
#pragma once

#include <string>
#include <vector>

#include "model/formats/json.h"
#include "model/spec.h"

namespace lorafleet::model {

// Throws InputError naming all that the config asks for beyond plain LoRA. Returns warnings.
std::vector<std::string> check_features(const Json& config, const ModelSpec& spec);

inline constexpr const char* kMlxRefusal =
    "mlx-lm's adapter format is not supported yet; convert it to PEFT's, or fuse it with mlx_lm.fuse";

}  // namespace lorafleet::model
