// Stands in for collectives.cpp in a build without NCCL's header.
#include "base/error.h"
#include "kernels/collectives.h"

namespace lorafleet::kernels {

std::vector<std::unique_ptr<Collectives>> make_cuda_collectives(const GroupSetup& /*group*/) {
  throw InputError("--tp on GPUs needs NCCL, which this build lacks: install libnccl-dev, and build again");
}

}  // namespace lorafleet::kernels
