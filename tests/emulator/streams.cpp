// The CUDA runtime's streams, events, graphs and launches.
#include "tests/emulator/streams.h"

#include <algorithm>
#include <map>
#include <vector>

#include "tests/emulator/threads.h"

// NOLINTBEGIN(readability-identifier-naming, bugprone-reserved-identifier): CUDA's names.
struct CUgraph_st {
  std::vector<std::function<void()>> work;
  std::vector<cudaStream_t> streams;  // The first began the recording, and the others were forked from it.
};

struct CUgraphExec_st {
  std::vector<std::function<void()>> work;
};

struct CUstream_st {
  cudaGraph_t recording = nullptr;
  int submitted = 0;
  int joined = 0;  // So much of its work comes before what the recording's first stream gets next.
};

struct CUevent_st {
  cudaGraph_t recording = nullptr;
  cudaStream_t stream = nullptr;
  int submitted = 0;
};

namespace lorafleet::emulator {
namespace {

constexpr size_t kDefaultSharedBytes = size_t{48} << 10;
constexpr unsigned kMaxGridSide = 65535;

size_t& shared_limit(const void* kernel) {
  static thread_local std::map<const void*, size_t> limits;
  return limits.try_emplace(kernel, kDefaultSharedBytes).first->second;
}

}  // namespace

cudaError_t submit(cudaStream_t stream, std::function<void()> work) {
  if (stream->recording == nullptr) {
    work();
  } else {
    stream->recording->work.push_back(std::move(work));
    ++stream->submitted;
  }
  return cudaSuccess;
}

cudaError_t allow_shared_bytes(const void* kernel, int bytes) {
  if (static_cast<size_t>(bytes) > kMaxSharedBytes) return cudaErrorInvalidValue;
  shared_limit(kernel) = bytes;
  return cudaSuccess;
}

cudaError_t submit_grid(const cudaLaunchConfig_t& config, const void* kernel, std::function<void()> thread) {
  const dim3 blocks = config.gridDim;
  const auto threads = static_cast<int>(config.blockDim.x);
  if (std::min({blocks.x, blocks.y, blocks.z}) == 0 || std::max(blocks.y, blocks.z) > kMaxGridSide ||
      threads < 1 || threads > kMaxBlockThreads || config.dynamicSmemBytes > shared_limit(kernel))
    return cudaErrorInvalidConfiguration;
  return submit(config.stream, [blocks, threads, bytes = config.dynamicSmemBytes, body = std::move(thread)] {
    run_grid(blocks, threads, bytes, body);
  });
}

}  // namespace lorafleet::emulator

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  *stream = new CUstream_st;
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  delete stream;
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return stream->recording != nullptr ? cudaErrorStreamCaptureUnsupported : cudaSuccess;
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
  *event = {stream->recording, stream, stream->submitted};
  return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return event->recording != nullptr ? cudaErrorCapturedEvent : cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  cudaGraph_t graph = event->recording;
  if (graph == nullptr) return stream->recording != nullptr ? cudaErrorStreamCaptureIsolation : cudaSuccess;
  if (stream->recording == nullptr) graph->streams.push_back(stream);
  stream->recording = graph;
  if (stream == graph->streams.front()) event->stream->joined = event->submitted;
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  if (stream->recording != nullptr) return cudaErrorIllegalState;
  stream->recording = new CUgraph_st{.streams = {stream}};
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  *graph = stream->recording;
  bool joined = true;
  for (cudaStream_t member : (*graph)->streams) {
    joined &= member == stream || member->joined == member->submitted;
    *member = {};
  }
  return joined ? cudaSuccess : cudaErrorStreamCaptureUnjoined;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph,
                                 unsigned long long /*flags*/) {
  *executable = new CUgraphExec_st{graph->work};
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t /*stream*/) {
  for (const std::function<void()>& work : executable->work) work();
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  delete executable;
  return cudaSuccess;
}
// NOLINTEND(readability-identifier-naming, bugprone-reserved-identifier)
