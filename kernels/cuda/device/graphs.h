// Recordings of a step's layers, each made the first time that it is needed.
#pragma once

#include <compare>
#include <functional>

#include "adapter/lower/extras.h"
#include "base/lru.h"
#include "kernels/cuda/device/device.h"

namespace lorafleet::kernels::cuda {

// All that a recording depends on. Everything else about a step is data on the device.
struct GraphKey {
  int bucket = 0;
  bool adapters = false;
  model::Reach reach = model::Reach::kNone;
  int summed_groups = 0;  // See Linears.
  auto operator<=>(const GraphKey&) const = default;
};

class Graphs {
 public:
  // If there is no graph for `key`, calls `issue` while `stream` names a stream that records.
  cudaGraphExec_t find_or_record(const GraphKey& key, cudaStream_t& stream,
                                 const std::function<void()>& issue);
  void clear() { graphs_ = {}; }
  // What more graphs may yet take of the device's memory, if they are as large as those so far.
  uint64_t bytes_to_come() const;

 private:
  using Executable = Owned<cudaGraphExec_t, cudaGraphExecDestroy>;

  Executable record(cudaStream_t& stream, const std::function<void()>& issue);

  // Apart from the steps' stream, whose events other threads wait for meanwhile.
  Stream recorder_ = make_stream();
  Lru<GraphKey, Executable> graphs_;
  uint64_t recorded_ = 0;
  uint64_t recorded_bytes_ = 0;
};

}  // namespace lorafleet::kernels::cuda
