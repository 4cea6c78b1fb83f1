// Records CUDA graphs, measures their memory, and drops the one used longest ago when there are too many.
#include "kernels/cuda/graphs.h"

#include <algorithm>
#include <exception>
#include <utility>

namespace lorafleet::kernels::cuda {
namespace {

// Every bucket with every reach fits. Only fully sharded adapters have more keys than this.
constexpr size_t kMostGraphs = 96;
// No graph takes this much. More is what another process took of the GPU at the same time.
constexpr int64_t kMostGraphBytes = int64_t{32} << 20;

}  // namespace

cudaGraphExec_t Graphs::find_or_record(const GraphKey& key, cudaStream_t& stream,
                                       const std::function<void()>& issue) {
  auto found = graphs_.find(key);
  if (found == graphs_.end()) {
    if (graphs_.size() == kMostGraphs)
      graphs_.erase(
          std::ranges::min_element(graphs_, {}, [](const auto& entry) { return entry.second.last_use; }));
    found = graphs_.emplace(key, Graph{record(stream, issue)}).first;
  }
  found->second.last_use = ++uses_;
  return found->second.executable.get();
}

uint64_t Graphs::bytes_to_come() const {
  return recorded_ == 0 ? 0 : (kMostGraphs - graphs_.size()) * recorded_bytes_ / recorded_;
}

Graphs::Executable Graphs::record(cudaStream_t& stream, const std::function<void()>& issue) {
  // The relaxed mode leaves other threads free to copy adapters.
  check(cudaStreamBeginCapture(recorder_.get(), cudaStreamCaptureModeRelaxed), "recording a graph");
  cudaStream_t live = std::exchange(stream, recorder_.get());
  std::exception_ptr failure;
  try {
    issue();
  } catch (...) {
    failure = std::current_exception();
  }
  stream = live;
  cudaGraph_t handle = nullptr;
  const cudaError_t status = cudaStreamEndCapture(recorder_.get(), &handle);
  const Owned<cudaGraph_t, cudaGraphDestroy> graph(handle);
  if (failure) std::rethrow_exception(failure);
  check(status, "recording a graph");

  const auto free_before = static_cast<int64_t>(measure_memory().free);
  cudaGraphExec_t instance = nullptr;
  check(cudaGraphInstantiate(&instance, graph.get()), "preparing a graph");
  Executable executable(instance);
  // Otherwise the first launch would do this, where nothing may wait: see LaunchGate.
  check(cudaGraphUpload(instance, stream), "preparing a graph");
  const int64_t taken = free_before - static_cast<int64_t>(measure_memory().free);
  recorded_bytes_ += std::clamp<int64_t>(taken, 0, kMostGraphBytes);
  ++recorded_;
  return executable;
}

}  // namespace lorafleet::kernels::cuda
