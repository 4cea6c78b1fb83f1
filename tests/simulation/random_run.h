// The seeded runs: random traffic and random faults, then calm, then an audit.
#pragma once

#include <cstdint>

namespace lorafleet::simulation {

struct Seeds {
  uint64_t first = 0;
  uint64_t count = 1000;
};

void register_seeds_test(Seeds seeds);

}  // namespace lorafleet::simulation
