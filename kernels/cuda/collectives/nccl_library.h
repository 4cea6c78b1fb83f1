// NCCL's functions. The library is opened on first use, so that a host with one GPU does without it.
#pragma once

#include <nccl.h>

#include <string>

namespace lorafleet::kernels::cuda {

struct Nccl {
  decltype(&ncclGetErrorString) error_string = nullptr;
  decltype(&ncclGetLastError) last_error = nullptr;
  decltype(&ncclCommGetAsyncError) async_error = nullptr;
  decltype(&ncclGetUniqueId) get_unique_id = nullptr;
  decltype(&ncclCommInitRank) init_rank = nullptr;
  decltype(&ncclCommAbort) abort = nullptr;
  decltype(&ncclGroupStart) group_start = nullptr;
  decltype(&ncclGroupEnd) group_end = nullptr;
  decltype(&ncclAllReduce) all_reduce = nullptr;
  decltype(&ncclBroadcast) broadcast = nullptr;
  decltype(&ncclSend) send = nullptr;
  decltype(&ncclRecv) receive = nullptr;

  // `doing` completes "while ...".
  std::string describe(ncclResult_t status, const char* doing) const;
  // Throws std::runtime_error.
  void check(ncclResult_t status, const char* doing) const;
};

// Throws InputError if the host lacks the library.
const Nccl& nccl();

}  // namespace lorafleet::kernels::cuda
