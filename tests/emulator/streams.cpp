// The CUDA runtime's streams, events and graphs.
#include "tests/emulator/streams.h"

#include <future>
#include <memory>
#include <vector>

#include "tests/emulator/gpu.h"
#include "tests/emulator/launches.h"
#include "tests/emulator/settings.h"

using namespace lorafleet::emulator;

// NOLINTBEGIN(readability-identifier-naming, bugprone-reserved-identifier): CUDA's names.
struct CUgraph_st {
  std::vector<Work> work;
  std::vector<cudaStream_t> streams;  // The first began the recording, and the others were forked from it.
};

// It runs its work in the order of the recording.
struct CUgraphExec_st {
  int gpu = 0;
  std::shared_ptr<const std::vector<Work>> work;
};

struct CUevent_st {
  std::shared_future<void> reached;  // Of its last record outside a graph.
  cudaGraph_t recording = nullptr;
  cudaStream_t stream = nullptr;
  int recorded = 0;
};

namespace {

size_t bytes_of_graph(const std::vector<Work>& work) { return work.size() * (size_t{8} << 10); }

}  // namespace

cudaError_t lorafleet::emulator::submit(cudaStream_t stream, Work work) {
  const std::scoped_lock lock(driver_lock());
  if (stream->recording == nullptr) {
    stream->queue.push(
        [work = std::move(work), computes = Gpu::at(stream->gpu).computes()] { work(computes); });
  } else {
    stream->recording->work.push_back(std::move(work));
    ++stream->recorded;
  }
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  *stream = new CUstream_st{.gpu = Gpu::current_index()};
  Gpu::current().add(*stream);
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  stream->queue.wait_until_idle();
  Gpu::at(stream->gpu).remove(stream);
  delete stream;
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  if (stream->recording != nullptr) return cudaErrorStreamCaptureUnsupported;
  stream->queue.wait_until_idle();
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  *event = new CUevent_st;
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  *event = {.recording = stream->recording, .stream = stream, .recorded = stream->recorded};
  if (stream->recording != nullptr) return cudaSuccess;
  const auto reached = std::make_shared<std::promise<void>>();
  event->reached = reached->get_future();
  return submit(stream, [reached](bool /*computes*/) { reached->set_value(); });
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  if (event->recording != nullptr) return cudaErrorCapturedEvent;
  if (event->reached.valid()) event->reached.wait();
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  if (fails("cudaStreamWaitEvent", stream->gpu)) return cudaErrorUnknown;
  cudaGraph_t graph = event->recording;
  if (graph == nullptr) {
    if (stream->recording != nullptr) return cudaErrorStreamCaptureIsolation;
    if (!event->reached.valid()) return cudaSuccess;
    return submit(stream, [reached = event->reached](bool /*computes*/) { reached.wait(); });
  }
  if (stream->recording == nullptr) graph->streams.push_back(stream);
  stream->recording = graph;
  if (stream == graph->streams.front()) event->stream->joined = event->recorded;
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  if (stream->recording != nullptr) return cudaErrorIllegalState;
  stream->recording = new CUgraph_st{.streams = {stream}};
  return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  *status = stream->recording != nullptr ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  *graph = stream->recording;
  bool joined = true;
  for (cudaStream_t member : (*graph)->streams) {
    joined &= member == stream || member->joined == member->recorded;
    member->recording = nullptr;
    member->recorded = member->joined = 0;
  }
  return joined ? cudaSuccess : cudaErrorStreamCaptureUnjoined;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph,
                                 unsigned long long /*flags*/) {
  if (fails("cudaGraphInstantiate", Gpu::current_index())) return cudaErrorUnknown;
  Gpu::current().stall();
  if (!Gpu::current().reserve(bytes_of_graph(graph->work))) return cudaErrorMemoryAllocation;
  *executable = new CUgraphExec_st{Gpu::current_index(), std::make_shared<std::vector<Work>>(graph->work)};
  return cudaSuccess;
}

cudaError_t cudaGraphUpload(cudaGraphExec_t /*executable*/, cudaStream_t /*stream*/) { return cudaSuccess; }

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  if (fails("cudaGraphLaunch", stream->gpu)) return cudaErrorLaunchFailure;
  return submit(stream, [all = executable->work](bool computes) {
    for (const Work& work : *all) work(computes);
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  Gpu::at(executable->gpu).unreserve(bytes_of_graph(*executable->work));
  delete executable;
  return cudaSuccess;
}
// NOLINTEND(readability-identifier-naming, bugprone-reserved-identifier)
