// Shares this machine among the workers of `serve`, and gives each its command line and environment.
#pragma once

#include <string>
#include <vector>

#include "cli/serve/child.h"
#include "config/settings.h"
#include "config/sources.h"

namespace lorafleet::cli {

struct Machine {
  int gpus = 0;  // Those that the workers would use: 0 with --device cpu.
  int cpus = 1;
};

// One launch a replica, without the scheduler's endpoint. Throws InputError if there are too few GPUs.
std::vector<Launch> plan_replicas(const config::Settings& settings, const config::Environment& environment,
                                  Machine machine);

}  // namespace lorafleet::cli
