// `lorafleet serve`: a scheduler and a gateway in this process, and workers as its children.
#pragma once

#include "cli/shutdown.h"
#include "config/settings.h"
#include "config/sources.h"

namespace lorafleet::cli {

void run_serve(const config::Settings& settings, const config::Environment& environment, Shutdown& shutdown);

}  // namespace lorafleet::cli
