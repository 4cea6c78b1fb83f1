// Parses the adapters that are named at start.
#pragma once

#include <string_view>
#include <vector>

#include "config/settings.h"

namespace lorafleet::config {

// NAME=PATH, vLLM's {"name": ..., "path": ...} with an optional "qkv_layout", or a JSON list of either.
// Throws InputError.
std::vector<NamedAdapter> parse_adapters(std::string_view text);

// Returns "grouped" or "concatenated". Throws InputError.
std::string parse_qkv_layout(std::string_view text);

}  // namespace lorafleet::config
