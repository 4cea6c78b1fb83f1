// What the kernel and layer rungs share.
#pragma once

#include <cstdint>

namespace lorafleet::bench {

enum class LinearRung : uint8_t {
  kKernel,  // Each of a layer's four linear operations alone.
  kLayer,   // The four in turn.
};

// A whole program. It returns the exit status.
int run_linear_rung(int argc, char** argv, LinearRung rung);

}  // namespace lorafleet::bench
