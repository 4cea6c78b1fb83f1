// Recordings of a step's layers, each made the first time that it is needed.
#pragma once

#include <compare>
#include <functional>
#include <map>

#include "kernels/cuda/device.h"
#include "model/arrays.h"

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
  void launch(const GraphKey& key, cudaStream_t& stream, const std::function<void()>& issue);
  void clear() { graphs_.clear(); }

 private:
  using Executable = Owned<cudaGraphExec_t, cudaGraphExecDestroy>;

  Executable capture(cudaStream_t& stream, const std::function<void()>& issue);

  // Apart from the steps' stream, whose events other threads wait for meanwhile.
  Stream recorder_ = make_stream();
  std::map<GraphKey, Executable> graphs_;
};

}  // namespace lorafleet::kernels::cuda
