// Captures and replays CUDA graphs.
#include "kernels/cuda/graphs.h"

#include <exception>
#include <utility>

namespace lorafleet::kernels::cuda {

void Graphs::launch(const GraphKey& key, cudaStream_t& stream, const std::function<void()>& issue) {
  auto found = graphs_.find(key);
  if (found == graphs_.end()) found = graphs_.emplace(key, capture(stream, issue)).first;
  check(cudaGraphLaunch(found->second.get(), stream), "replaying a graph");
}

Graphs::Executable Graphs::capture(cudaStream_t& stream, const std::function<void()>& issue) {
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

  cudaGraphExec_t executable = nullptr;
  check(cudaGraphInstantiate(&executable, graph.get()), "preparing a graph");
  return Executable(executable);
}

}  // namespace lorafleet::kernels::cuda
