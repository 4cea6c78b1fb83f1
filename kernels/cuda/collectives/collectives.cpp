// One NCCL communicator a rank, on the stream that it is given, which may be recording a graph.
#include "kernels/collectives.h"

#include <fmt/format.h>
#include <ifaddrs.h>
#include <netdb.h>

#include <array>
#include <condition_variable>
#include <cstring>
#include <future>
#include <mutex>
#include <thread>
#include <utility>

#include "base/error.h"
#include "kernels/cuda/collectives/launch_gate.h"
#include "kernels/cuda/collectives/nccl_library.h"
#include "kernels/cuda/device/device.h"

namespace lorafleet::kernels {
namespace cuda {
namespace {

constexpr std::chrono::milliseconds kErrorPollPeriod{100};
// NCCL picks an algorithm by size, and connects for it on first use.
constexpr std::array<size_t, 3> kWarmUpFloats = {256, size_t{1} << 16, size_t{1} << 22};

std::string interface_with(const std::string& host) {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) throw std::system_error(errno, std::generic_category(), "getifaddrs");
  const Owned<ifaddrs*, freeifaddrs> interfaces(first);
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    std::array<char, NI_MAXHOST> text = {};
    const bool named =
        entry->ifa_addr != nullptr && getnameinfo(entry->ifa_addr, sizeof(sockaddr_in6), text.data(),
                                                  text.size(), nullptr, 0, NI_NUMERICHOST) == 0;
    if (named && host == text.data()) return entry->ifa_name;
  }
  throw InputError(fmt::format("no network interface has the address {}; give --group-host", host));
}

ncclUniqueId agree_on_id(const GroupSetup& group) {
  ncclUniqueId id = {};
  if (group.node_rank == 0) nccl().check(nccl().get_unique_id(&id), "opening the group");
  if (group.nodes == 1) return id;
  const std::string first = group.exchange({id.internal, sizeof(id.internal)}).front();
  invariant(first.size() == sizeof(id.internal), "NCCL's id has one size");
  std::memcpy(id.internal, first.data(), first.size());
  return id;
}

ncclDataType_t type_of(DType dtype) {
  return dtype == DType::kFloat32 ? ncclFloat32 : dtype == DType::kBfloat16 ? ncclBfloat16 : ncclFloat16;
}

bool is_recording(void* stream) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  check(cudaStreamIsCapturing(static_cast<cudaStream_t>(stream), &status), "asking whether a stream records");
  return status != cudaStreamCaptureStatusNone;
}

class CudaCollectives final : public Collectives {
 public:
  // Returns once every rank of the group has joined.
  CudaCollectives(const GroupSetup& group, int gpu, const ncclUniqueId& id, std::shared_ptr<LaunchGate> gate)
      : gpu_(gpu),
        rank_(group.first_rank() + gpu),
        ranks_(group.ranks()),
        gate_(std::move(gate)),
        on_failure_(group.on_failure) {
    use_device(gpu_);
    nccl_.check(nccl_.init_rank(&communicator_, ranks_, id, rank_), "joining the group");
    watcher_ = std::jthread(std::bind_front(&CudaCollectives::watch, this));
  }
  // An orderly end would wait for peers that may be gone.
  ~CudaCollectives() override { CudaCollectives::abort(); }

  // Makes the connections, and takes their memory, before any graph is recorded or the pool is sized.
  void warm_up(const DeviceArray<float>& values) {
    const Stream stream = make_stream();
    values.fill_bytes(0, stream.get());
    for (const size_t count : kWarmUpFloats) all_reduce(values.data(), count, DType::kFloat32, stream.get());
    gather(values.data(), rank_ == 0 ? values.data() + kWarmUpFloats.front() : nullptr, sizeof(float),
           stream.get());
    broadcast(values.data(), sizeof(float), stream.get());
    wait_for(stream.get());
  }

  void all_reduce(void* values, size_t count, DType dtype, void* stream) override {
    issue(stream, [&](cudaStream_t queue) {
      nccl_.check(nccl_.all_reduce(values, values, count, type_of(dtype), ncclSum, communicator_, queue),
                  "adding up the ranks' results");
    });
  }

  void gather(const void* own, void* all, size_t bytes, void* stream) override {
    issue(stream, [&](cudaStream_t queue) {
      constexpr const char* kDoing = "gathering the ranks' results";
      nccl_.check(nccl_.group_start(), kDoing);
      nccl_.check(nccl_.send(own, bytes, ncclUint8, 0, communicator_, queue), kDoing);
      for (int peer = 0; rank_ == 0 && peer < ranks_; ++peer) {
        nccl_.check(nccl_.receive(static_cast<std::byte*>(all) + peer * bytes, bytes, ncclUint8, peer,
                                  communicator_, queue),
                    kDoing);
      }
      nccl_.check(nccl_.group_end(), kDoing);
    });
  }

  void broadcast(void* values, size_t bytes, void* stream) override {
    issue(stream, [&](cudaStream_t queue) {
      nccl_.check(nccl_.broadcast(values, values, bytes, ncclUint8, 0, communicator_, queue),
                  "sending to all ranks");
    });
  }

  void launch_together(const std::function<void()>& launch) override { gate_->launch_together(launch); }
  void between_launches(const std::function<void()>& call) override { gate_->between_launches(call); }

  void abort() override {
    gate_->abort();
    watcher_.request_stop();
  }

 private:
  // A call that is only recorded launches nothing. Its graph goes through the gate later.
  void issue(void* stream, const std::function<void(cudaStream_t)>& calls) {
    const auto call = [&] {
      const std::scoped_lock lock(calling_);
      if (communicator_ == nullptr) throw std::runtime_error("another rank of the replica has failed");
      calls(static_cast<cudaStream_t>(stream));
    };
    is_recording(stream) ? call() : gate_->launch_together(call);
  }

  // Reports a failure of the network, which NCCL's kernels would wait out for ever. Then makes the abort.
  void watch(const std::stop_token& abort_requested) {
    cudaSetDevice(gpu_);
    std::mutex mutex;
    std::condition_variable_any stopped;
    std::unique_lock sleeping(mutex);
    while (!stopped.wait_for(sleeping, abort_requested, kErrorPollPeriod,
                             [&] { return abort_requested.stop_requested(); })) {
      ncclResult_t status = ncclSuccess;
      nccl_.async_error(communicator_, &status);
      if (status != ncclSuccess && status != ncclInProgress)
        on_failure_(fmt::format("rank {}: {}", rank_, nccl_.describe(status, "running a collective")));
    }
    // An abort is safe only while no thread is inside NCCL. If one never leaves, the process's exit ends it.
    std::unique_lock lock(calling_);
    ncclComm_t communicator = std::exchange(communicator_, nullptr);
    lock.unlock();
    // This ends the waiting kernels at once, but returns only when the graphs that name it are gone.
    nccl_.abort(communicator);
  }

  const Nccl& nccl_ = nccl();
  int gpu_;
  int rank_;
  int ranks_;
  std::shared_ptr<LaunchGate> gate_;
  std::function<void(const std::string&)> on_failure_;
  std::mutex calling_;
  ncclComm_t communicator_ = nullptr;  // Null once aborted.
  std::jthread watcher_;
};

}  // namespace
}  // namespace cuda

std::vector<std::unique_ptr<Collectives>> make_cuda_collectives(const GroupSetup& group) {
  // Left alone, NCCL listens on an interface of its own choice. The user's setting stands.
  setenv("NCCL_SOCKET_IFNAME", ("=" + cuda::interface_with(group.host)).c_str(), 0);
  setenv("NCCL_SOCKET_FAMILY", group.host.find(':') == std::string::npos ? "AF_INET" : "AF_INET6", 0);
  // A GPU that is full or taken fails here, before any rank waits for it.
  std::vector<cuda::DeviceArray<float>> warm_up_values;
  for (int gpu = 0; gpu < group.node_ranks; ++gpu) {
    cuda::open_device(gpu);
    warm_up_values.emplace_back(cuda::kWarmUpFloats.back());
  }
  const ncclUniqueId id = cuda::agree_on_id(group);
  const auto gate = std::make_shared<cuda::LaunchGate>(group.node_ranks);
  std::vector<std::unique_ptr<Collectives>> ends(group.node_ranks);
  const auto join = [&](int gpu) {
    try {
      ends[gpu] = std::make_unique<cuda::CudaCollectives>(group, gpu, id, gate);
      static_cast<cuda::CudaCollectives&>(*ends[gpu]).warm_up(warm_up_values[gpu]);
    } catch (const std::exception& error) {
      // The other ranks wait inside NCCL for this one, so the exception alone would never arrive.
      group.on_failure(fmt::format("rank {}: {}", group.first_rank() + gpu, error.what()));
      throw;
    }
  };
  std::vector<std::future<void>> joining;
  joining.reserve(group.node_ranks);
  for (int gpu = 0; gpu < group.node_ranks; ++gpu)
    joining.push_back(std::async(std::launch::async, join, gpu));
  for (std::future<void>& joined : joining) joined.get();
  return ends;
}

}  // namespace lorafleet::kernels
