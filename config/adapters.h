// Parses the adapters that are named at start.
#pragma once

#include <string_view>
#include <vector>

#include "config/settings.h"

namespace lorafleet::config {

// NAME=PATH, vLLM's {"name": ..., "path": ...}, or a JSON list of either. Throws InputError.
std::vector<NamedAdapter> parse_adapters(std::string_view text);

}  // namespace lorafleet::config
