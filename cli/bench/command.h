// `lorafleet bench`: measures any OpenAI-style server.
#pragma once

#include "cli/bench/options.h"

namespace lorafleet::cli::bench {

// Whether every request succeeded. Throws InputError if the run cannot start.
bool run(const Options& options);

}  // namespace lorafleet::cli::bench
