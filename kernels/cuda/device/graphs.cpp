// Records CUDA graphs, measures their memory, and drops the one used longest ago when there are too many.
#include "kernels/cuda/device/graphs.h"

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
  if (const Executable* found = graphs_.use(key)) return found->get();
  graphs_.make_room(1, kMostGraphs);
  return graphs_.put(key, record(stream, issue)).get();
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
