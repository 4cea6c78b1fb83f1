// The machine that is emulated, and the faults that it has. Both come from the environment: see docs/gpu.md.
#pragma once

#include <cstddef>
#include <string_view>

namespace lorafleet::emulator {

struct GpuModel {
  const char* name = nullptr;
  int capability = 0;  // Ten times the major number, plus the minor.
  int processors = 0;
  size_t bytes = 0;
  size_t shared_bytes = 0;  // The most that one block may have.
};

struct Settings {
  GpuModel gpu;
  int gpus = 0;
  bool computes = true;  // Otherwise work is checked and skipped, and device memory is only addresses.
  bool computes_warm_up = false;  // That would take minutes, except for a toy model with short steps.
  size_t others_bytes = 0;        // What other processes hold of each GPU.
  int driver_version = 0;         // As CUDA writes it: 12040 for 12.4, and 0 for no driver.
};

const Settings& settings();

// Whether `call` is to fail on `gpu`. A fault may also make this slow, or never return.
bool fails(std::string_view call, int gpu);

}  // namespace lorafleet::emulator
