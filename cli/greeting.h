// What `serve` prints once it is ready: the models, and a curl line to try.
#pragma once

#include <string>

#include "config/settings.h"

namespace lorafleet::cli {

enum class Route { kChat, kCompletions };

std::string greeting(const config::Settings& settings, const std::string& url, Route route);

}  // namespace lorafleet::cli
