// What a device can do at best, measured in the same run as the figures that are compared with it.
#pragma once

#include <algorithm>

#include "base/tensor.h"

namespace lorafleet::bench {

struct Ceilings {
  double read_bytes_per_second = 0;
  double flops_per_second = 0;

  // The least time that so much work can take.
  double floor_seconds(double bytes, double flops) const {
    return std::max(bytes / read_bytes_per_second, flops / flops_per_second);
  }
};

// In bfloat16 the peak is that of the products that the CPU back end uses for it.
Ceilings measure_cpu(int threads, DType dtype);
Ceilings measure_gpu();

}  // namespace lorafleet::bench
