// One rank of the stand-in NCCL. Each rank has a socket to rank 0, so ranks may be threads or processes.
#pragma once

#include <nccl.h>

#include <condition_variable>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "base/tensor.h"

namespace lorafleet::emulator {

// The collectives run on a stream's thread. Like NCCL's kernels, they wait for a lost peer until they are
// aborted, and then end without an error, leaving whatever the buffers held. If the ranks' calls differ, the
// process stops. Without `computes` they only compare the calls.
class Communicator {
 public:
  // Returns once all ranks have joined.
  Communicator(const std::string& group, int rank, int ranks, int gpu);
  ~Communicator();

  int rank() const { return rank_; }
  int ranks() const { return ranks_; }
  int gpu() const { return gpu_; }

  void all_reduce(void* values, size_t count, DType dtype, bool computes);
  void broadcast(void* values, size_t bytes, bool computes);
  // Only rank 0 has `places`: where each rank's `own` goes.
  void gather(const void* own, std::span<void* const> places, size_t bytes, bool computes);

  void abort();
  bool lost_a_peer();

 private:
  enum class Call : uint64_t { kAllReduce, kBroadcast, kGather };

  void send(int peer, Call call, const void* data, size_t bytes, bool computes);
  void receive(int peer, Call call, void* data, size_t bytes, bool computes);
  void wait_for_abort();

  int rank_;
  int ranks_;
  int gpu_;
  std::vector<int> sockets_;  // By peer; -1 where there is none.
  std::mutex mutex_;
  std::condition_variable aborting_;
  bool aborted_ = false;
  bool lost_a_peer_ = false;
};

}  // namespace lorafleet::emulator
