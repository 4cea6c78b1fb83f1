// Stands in for the benchmarks' measurement of a GPU, which would take hours here. No emulated time means
// anything.
#include "kernels/cuda/device/ceilings.h"

namespace lorafleet::kernels::cuda {

double measure_read_bytes_per_second() { return 1; }
double measure_flops_per_second() { return 1; }

}  // namespace lorafleet::kernels::cuda
