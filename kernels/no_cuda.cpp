// Stands in for kernels/cuda in a build without the CUDA back end.
#include "config/error.h"
#include "kernels/backend.h"

namespace lorafleet::kernels {

std::unique_ptr<Backend> make_cuda_backend(const BackendSetup& /*setup*/) {
  throw InputError(
      "this build has no CUDA back end: install the CUDA toolkit and build again with the CMake option "
      "-DLORAFLEET_CUDA=ON, or use --device cpu");
}

int cuda_device_count() { return 0; }

}  // namespace lorafleet::kernels
