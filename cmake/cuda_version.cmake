# Refuses a CUDA toolkit that cannot set a kernel's share of shared memory at its launch, as launch.cuh does.
if(CUDAToolkit_VERSION VERSION_LESS 12.5)
  message(FATAL_ERROR "The CUDA back end needs CUDA 12.5 or later, and this toolkit is ${CUDAToolkit_VERSION}. "
                      "Name a newer nvcc in CUDACXX, or build for the CPU with `make CUDA=OFF`.")
endif()
