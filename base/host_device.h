// Marks a function that CUDA kernels call too.
#pragma once

#ifdef __CUDACC__
#define LORAFLEET_HOST_DEVICE __host__ __device__
#else
#define LORAFLEET_HOST_DEVICE
#endif
