// A stand-in libnccl.so.2, with the functions that the back end uses. The rest of the emulator lies in the
// program that loads it.
#include <nccl.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <memory>
#include <utility>

#include "tests/emulator/gpu.h"
#include "tests/emulator/launches.h"
#include "tests/emulator/nccl/communicator.h"
#include "tests/emulator/settings.h"

using namespace lorafleet;
using namespace lorafleet::emulator;

// NOLINTBEGIN(readability-identifier-naming): NCCL's names.
struct ncclComm {
  std::shared_ptr<Communicator> communicator;  // Work that is still queued shares it.
};

namespace {

constexpr size_t kBufferBytes = size_t{256} << 20;

// The sends and receives between ncclGroupStart and ncclGroupEnd. They must make a gather to rank 0.
struct Gather {
  std::shared_ptr<Communicator> communicator;
  cudaStream_t stream = nullptr;
  const void* own = nullptr;
  size_t bytes = 0;
  std::vector<void*> places;
};

thread_local Gather gather;
std::atomic<const char*> last_error = "";

ncclResult_t refuse(ncclResult_t status, const char* detail) {
  last_error = detail;
  return status;
}

ncclResult_t check_call(const char* call, ncclComm_t comm, const void* buffer, size_t bytes) {
  const int gpu = comm->communicator->gpu();
  if (fails(call, gpu)) return refuse(ncclSystemError, "an injected fault");
  if (!Gpu::at(gpu).holds(buffer, bytes))
    return refuse(ncclInvalidArgument, "a buffer lies in no allocation of the rank's GPU");
  return ncclSuccess;
}

}  // namespace

const char* ncclGetErrorString(ncclResult_t status) {
  return status == ncclSystemError   ? "system error"
         : status == ncclRemoteError ? "a peer is lost"
                                     : "invalid use";
}

const char* ncclGetLastError(ncclComm_t /*comm*/) { return last_error; }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  static std::atomic<int> made = 0;
  std::snprintf(id->internal, sizeof(id->internal), "emulated-nccl-%d-%d", getpid(), made++);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int ranks, ncclUniqueId id, int rank) {
  const int gpu = Gpu::current_index();
  if (fails("ncclCommInitRank", gpu)) return refuse(ncclSystemError, "an injected fault");
  if (!Gpu::current().reserve(kBufferBytes)) return refuse(ncclSystemError, "out of memory");
  *comm = new ncclComm{std::make_shared<Communicator>(id.internal, rank, ranks, gpu)};
  return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* status) {
  *status = comm->communicator->lost_a_peer() ? ncclRemoteError : ncclSuccess;
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  comm->communicator->abort();
  Gpu::at(comm->communicator->gpu()).unreserve(kBufferBytes);
  delete comm;
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void* from, void* to, size_t count, ncclDataType_t type,
                           ncclRedOp_t operation, ncclComm_t comm, cudaStream_t stream) {
  const DType dtype = type == ncclFloat32    ? DType::kFloat32
                      : type == ncclBfloat16 ? DType::kBfloat16
                                             : DType::kFloat16;
  if (from != to || operation != ncclSum) return refuse(ncclInvalidUsage, "only sums in place are emulated");
  if (const ncclResult_t status = check_call("ncclAllReduce", comm, to, count * size_of(dtype)))
    return status;
  submit(stream,
         [=, own = comm->communicator](bool computes) { own->all_reduce(to, count, dtype, computes); });
  return ncclSuccess;
}

ncclResult_t ncclBroadcast(const void* from, void* to, size_t bytes, ncclDataType_t type, int root,
                           ncclComm_t comm, cudaStream_t stream) {
  if (from != to || type != ncclUint8 || root != 0)
    return refuse(ncclInvalidUsage, "only bytes from rank 0, in place, are emulated");
  if (const ncclResult_t status = check_call("ncclBroadcast", comm, to, bytes)) return status;
  submit(stream, [=, own = comm->communicator](bool computes) { own->broadcast(to, bytes, computes); });
  return ncclSuccess;
}

ncclResult_t ncclGroupStart() {
  gather = {};
  return ncclSuccess;
}

ncclResult_t ncclSend(const void* from, size_t bytes, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  if (type != ncclUint8 || peer != 0) return refuse(ncclInvalidUsage, "only bytes to rank 0 are emulated");
  gather = {comm->communicator, stream, from, bytes};
  return check_call("ncclSend", comm, from, bytes);
}

ncclResult_t ncclRecv(void* to, size_t bytes, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t /*stream*/) {
  if (type != ncclUint8 || bytes != gather.bytes || peer != std::ssize(gather.places))
    return refuse(ncclInvalidUsage, "only a gather in the ranks' order is emulated");
  gather.places.push_back(to);
  return check_call("ncclRecv", comm, to, bytes);
}

ncclResult_t ncclGroupEnd() {
  const Gather whole = std::exchange(gather, {});
  if (std::ssize(whole.places) != (whole.communicator->rank() == 0 ? whole.communicator->ranks() : 0))
    return refuse(ncclInvalidUsage, "rank 0, and only it, receives from every rank");
  submit(whole.stream, [whole](bool computes) {
    whole.communicator->gather(whole.own, whole.places, whole.bytes, computes);
  });
  return ncclSuccess;
}
// NOLINTEND(readability-identifier-naming)
