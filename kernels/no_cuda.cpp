// Stands in for kernels/cuda in a build without the CUDA back end.
#include "base/error.h"
#include "kernels/backend.h"

namespace lorafleet::kernels {
namespace {

[[noreturn]] void refuse() {
  throw InputError(
      "this build has no CUDA back end: install the CUDA toolkit and build again with the CMake option "
      "-DLORAFLEET_CUDA=ON, or use --device cpu");
}

}  // namespace

std::unique_ptr<Backend> make_cuda_backend(const BackendSetup& /*setup*/) { refuse(); }

std::vector<std::unique_ptr<Collectives>> make_cuda_collectives(const GroupSetup& /*group*/) { refuse(); }

int cuda_device_count() { return 0; }

uint64_t smallest_gpu_bytes(int /*gpus*/) { return 0; }

}  // namespace lorafleet::kernels
