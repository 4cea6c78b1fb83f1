// A linear layer's input as --quantize-activations rounds it.
#pragma once

#include "base/quantized.h"
#include "kernels/cuda/device/device.h"

namespace lorafleet::kernels::cuda {

// Both are [rows, cols], in the model's type: `to` gets each code times its row's scale.
void round_rows(const Queue& queue, Coding coding, const uint16_t* from, int rows, int cols, uint16_t* to);

}  // namespace lorafleet::kernels::cuda
