// One NCCL communicator a rank, on the stream that it is given, which may be recording a graph.
#include "kernels/collectives.h"

#include <fmt/format.h>
#include <ifaddrs.h>
#include <netdb.h>

#include <array>
#include <atomic>
#include <cstring>
#include <future>
#include <mutex>
#include <thread>

#include "config/error.h"
#include "kernels/cuda/device.h"
#include "kernels/cuda/nccl_library.h"

namespace lorafleet::kernels {
namespace cuda {
namespace {

// A call only queues work, so one that has taken this long waits for a lost peer.
constexpr std::chrono::seconds kLongestCall{1};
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

ncclDataType_t type_of(model::DType dtype) {
  return dtype == model::DType::kFloat32    ? ncclFloat32
         : dtype == model::DType::kBfloat16 ? ncclBfloat16
                                            : ncclFloat16;
}

class CudaCollectives final : public Collectives {
 public:
  CudaCollectives(const GroupSetup& group, int gpu, const ncclUniqueId& id)
      : gpu_(gpu), rank_(group.first_rank() + gpu), ranks_(group.ranks()) {
    use_device(gpu_);
    nccl_.check(nccl_.init_rank(&communicator_, ranks_, id, rank_), "joining the group");
  }
  // An orderly end would wait for peers that may be gone.
  ~CudaCollectives() override { abort(); }

  // Makes the connections, and takes their memory, before any graph is recorded or the pool is sized.
  void warm_up() {
    const Stream stream = make_stream();
    const DeviceArray<float> values(kWarmUpFloats.back());
    values.fill_bytes(0, stream.get());
    for (const size_t count : kWarmUpFloats)
      all_reduce(values.data(), count, model::DType::kFloat32, stream.get());
    gather(values.data(), rank_ == 0 ? values.data() + kWarmUpFloats.front() : nullptr, sizeof(float),
           stream.get());
    broadcast(values.data(), sizeof(float), stream.get());
    wait_for(stream.get());
  }

  void all_reduce(void* values, size_t count, model::DType dtype, void* stream) override {
    const auto lock = enter();
    nccl_.check(nccl_.all_reduce(values, values, count, type_of(dtype), ncclSum, communicator_,
                                 static_cast<cudaStream_t>(stream)),
                "adding up the ranks' results");
  }

  void gather(const void* own, void* all, size_t bytes, void* stream) override {
    const auto lock = enter();
    const auto queue = static_cast<cudaStream_t>(stream);
    constexpr const char* kDoing = "gathering the ranks' results";
    nccl_.check(nccl_.group_start(), kDoing);
    nccl_.check(nccl_.send(own, bytes, ncclUint8, 0, communicator_, queue), kDoing);
    for (int peer = 0; rank_ == 0 && peer < ranks_; ++peer) {
      nccl_.check(nccl_.receive(static_cast<std::byte*>(all) + peer * bytes, bytes, ncclUint8, peer,
                                communicator_, queue),
                  kDoing);
    }
    nccl_.check(nccl_.group_end(), kDoing);
  }

  void broadcast(void* values, size_t bytes, void* stream) override {
    const auto lock = enter();
    nccl_.check(nccl_.broadcast(values, values, bytes, ncclUint8, 0, communicator_,
                                static_cast<cudaStream_t>(stream)),
                "sending to all ranks");
  }

  // NCCL's abort ends the waiting kernels at once, but returns only when the graphs that name it are gone.
  void abort() override {
    if (aborted_.exchange(true)) return;
    aborting_ = std::jthread([this] {
      const std::unique_lock lock(calling_, kLongestCall);
      cudaSetDevice(gpu_);
      nccl_.abort(communicator_);
    });
  }

 private:
  std::unique_lock<std::timed_mutex> enter() {
    std::unique_lock lock(calling_, std::defer_lock);
    if (aborted_ || !lock.try_lock_for(kLongestCall) || aborted_)
      throw std::runtime_error("another rank of the replica has failed");
    return lock;
  }

  const Nccl& nccl_ = nccl();
  int gpu_;
  int rank_;
  int ranks_;
  ncclComm_t communicator_ = nullptr;
  std::atomic<bool> aborted_ = false;
  std::timed_mutex calling_;
  std::jthread aborting_;
};

}  // namespace
}  // namespace cuda

std::vector<std::unique_ptr<Collectives>> make_cuda_collectives(const GroupSetup& group) {
  // Left alone, NCCL listens on an interface of its own choice. The user's setting stands.
  setenv("NCCL_SOCKET_IFNAME", ("=" + cuda::interface_with(group.host)).c_str(), 0);
  setenv("NCCL_SOCKET_FAMILY", group.host.find(':') == std::string::npos ? "AF_INET" : "AF_INET6", 0);
  const ncclUniqueId id = cuda::agree_on_id(group);
  // No rank has joined until all have.
  std::vector<std::future<std::unique_ptr<Collectives>>> joining;
  joining.reserve(group.node_ranks);
  for (int gpu = 0; gpu < group.node_ranks; ++gpu) {
    joining.push_back(std::async(std::launch::async, [&, gpu]() -> std::unique_ptr<Collectives> {
      auto end = std::make_unique<cuda::CudaCollectives>(group, gpu, id);
      end->warm_up();
      return end;
    }));
  }
  std::vector<std::unique_ptr<Collectives>> ends;
  ends.reserve(joining.size());
  for (auto& end : joining) ends.push_back(end.get());
  return ends;
}

}  // namespace lorafleet::kernels
