// How the ranks of a replica combine their results: shared memory and Gloo on CPUs, NCCL on GPUs.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/tensor.h"

namespace lorafleet::kernels {

// One rank's end. Every rank makes the same calls in the same order, each from its own thread. Memory is the
// device's, and `stream` is the back end's. A call throws std::runtime_error once the group has failed.
class Collectives {
 public:
  virtual ~Collectives() = default;

  // Leaves the sum in `values` on every rank. CPUs take float32 alone.
  virtual void all_reduce(void* values, size_t count, DType dtype, void* stream) = 0;
  // Lays every rank's `own` end to end in rank 0's `all`, which the others leave null.
  virtual void gather(const void* own, void* all, size_t bytes, void* stream) = 0;
  // From rank 0.
  virtual void broadcast(void* values, size_t bytes, void* stream) = 0;

  // Ranks in one process share the GPU driver's locks: see cuda/launch_gate.h. The first is for launching a
  // graph that holds collectives. The second is for a call on another thread that may wait for the device.
  virtual void launch_together(const std::function<void()>& launch) { launch(); }
  virtual void between_launches(const std::function<void()>& call) { call(); }

  // From any thread, for good: what waits for another rank ends. Abort all of a node's ranks together.
  virtual void abort() = 0;
};

// Node i has the ranks from i × node_ranks, and each of them the GPU with its place in the node.
struct GroupSetup {
  int nodes = 1;
  int node_rank = 0;
  int node_ranks = 1;
  std::string host = "127.0.0.1";  // Numeric. No socket is bound to any other address.
  // With several nodes: each gives some bytes, and gets those of all, in their order.
  std::function<std::vector<std::string>(const std::string&)> exchange;
  // Called at once, on any thread, when a GPU fails in a way that would leave the other ranks waiting for
  // ever.
  std::function<void(const std::string& reason)> on_failure = [](const std::string& /*reason*/) {};

  int ranks() const { return nodes * node_ranks; }
  int first_rank() const { return node_rank * node_ranks; }
};

// One for each rank of this node. They return once all nodes are connected.
std::vector<std::unique_ptr<Collectives>> make_cpu_collectives(const GroupSetup& group);
std::vector<std::unique_ptr<Collectives>> make_cuda_collectives(const GroupSetup& group);

}  // namespace lorafleet::kernels
