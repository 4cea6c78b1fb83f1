// Measures what the GPU can do at best, for the benchmarks. This header needs none of CUDA's.
#pragma once

namespace lorafleet::kernels::cuda {

double measure_read_bytes_per_second();
double measure_flops_per_second();  // Of a large bfloat16 GEMM, in a short burst.

}  // namespace lorafleet::kernels::cuda
