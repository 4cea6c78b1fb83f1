// What lies behind a stream's handle. Streams run side by side, ordered only by events.
#pragma once

#include <cuda_runtime_api.h>

#include "tests/emulator/work_queue.h"

// NOLINTNEXTLINE(readability-identifier-naming, bugprone-reserved-identifier): CUDA's name.
struct CUstream_st {
  int gpu = 0;
  lorafleet::emulator::WorkQueue queue;
  cudaGraph_t recording = nullptr;
  int recorded = 0;
  int joined = 0;  // So much of its recorded work comes before what the recording's first stream gets next.
};
