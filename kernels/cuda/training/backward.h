// The backward pass's kernels.
#pragma once

#include "kernels/cuda/device/device.h"
#include "kernels/training/training.h"

namespace lorafleet::kernels::cuda {

void launch_work(const Queue& queue, const Work& work);
// With `weights`, which are in the model's type, the product's `b` gives only their strides.
void launch_product(const Queue& queue, const TableProduct& product, const uint16_t* weights = nullptr);

}  // namespace lorafleet::kernels::cuda
