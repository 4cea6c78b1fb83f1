// Gives every key of adapter_config.json a verdict: computed, without effect, or refused.
#pragma once

#include <string>
#include <vector>

#include "base/json.h"

namespace lorafleet::model {

// Throws InputError naming all that the config asks for and is not computed. Returns warnings.
std::vector<std::string> check_features(const Json& config, bool ignore_unknown_keys);

}  // namespace lorafleet::model
