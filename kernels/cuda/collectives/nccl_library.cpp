// Opens libnccl, and finds its functions.
#include "kernels/cuda/collectives/nccl_library.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include "base/error.h"

namespace lorafleet::kernels::cuda {
namespace {

Nccl open_nccl() {
  void* library = dlopen("libnccl.so.2", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) throw InputError(fmt::format("--tp on GPUs needs NCCL 2: {}", dlerror()));
  const auto find = [&]<class Function>(Function& function, const char* name) {
    function = reinterpret_cast<Function>(dlsym(library, name));
    if (function == nullptr) throw InputError(fmt::format("this host's NCCL is too old: it lacks {}", name));
  };
  Nccl found;
  find(found.error_string, "ncclGetErrorString");
  find(found.last_error, "ncclGetLastError");
  find(found.async_error, "ncclCommGetAsyncError");
  find(found.get_unique_id, "ncclGetUniqueId");
  find(found.init_rank, "ncclCommInitRank");
  find(found.abort, "ncclCommAbort");
  find(found.group_start, "ncclGroupStart");
  find(found.group_end, "ncclGroupEnd");
  find(found.all_reduce, "ncclAllReduce");
  find(found.broadcast, "ncclBroadcast");
  find(found.send, "ncclSend");
  find(found.receive, "ncclRecv");
  return found;
}

}  // namespace

std::string Nccl::describe(ncclResult_t status, const char* doing) const {
  const std::string detail = last_error(nullptr);
  return fmt::format("NCCL failed while {}: {}{}; NCCL_DEBUG=WARN says more", doing, error_string(status),
                     detail.empty() ? "" : fmt::format(" ({})", detail));
}

void Nccl::check(ncclResult_t status, const char* doing) const {
  if (status != ncclSuccess) throw std::runtime_error(describe(status, doing));
}

const Nccl& nccl() {
  static const Nccl library = open_nccl();
  return library;
}

}  // namespace lorafleet::kernels::cuda
