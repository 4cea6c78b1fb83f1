// Smooths, rotates and rounds a quantized layer's input, as its Matrix says.
#pragma once

#include "base/quantized.h"
#include "kernels/cuda/device/device.h"

namespace lorafleet::kernels::cuda {

struct RoundingArgs {
  Coding coding = Coding::kFloat;
  float fixed_scale = 0;
  const float* change = nullptr;
  int rotation = 0;  // A multiple of 8.
  const uint16_t* from = nullptr;
  int cols = 0;
  uint16_t* to = nullptr;
  // If set, it gets the rows' scales, and each row of `to` starts with its codes, ordered as a packed word's.
  float* scales = nullptr;
};

void round_rows(const Queue& queue, int rows, const RoundingArgs& args);

}  // namespace lorafleet::kernels::cuda
