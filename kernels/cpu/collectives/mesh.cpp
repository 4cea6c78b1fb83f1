// The only file with Gloo.
#include "kernels/cpu/collectives/mesh.h"

#include <gloo/allreduce.h>
#include <gloo/broadcast.h>
#include <gloo/common/error.h>
#include <gloo/gather.h>
#include <gloo/transport/context.h>
#include <gloo/transport/tcp/device.h>

#include "base/error.h"

namespace lorafleet::kernels::cpu {
namespace {

constexpr std::chrono::seconds kConnectTimeout{30};
// The worker decides when a peer is lost, and aborts: Gloo's own clock would count this process's pauses too.
constexpr std::chrono::hours kNoTimeout{24 * 7};

class ConnectedContext final : public gloo::Context {
 public:
  explicit ConnectedContext(const GroupSetup& group) : gloo::Context(group.node_rank, group.nodes) {
    gloo::transport::tcp::attr bound;
    bound.hostname = group.host;
    device_ = gloo::transport::tcp::CreateDevice(bound);
    transportContext_ = device_->createContext(rank, size);
    transportContext_->setTimeout(kConnectTimeout);

    // A node has an address for each of the others, all of one length.
    std::string own;
    for (int peer = 0; peer < size; ++peer) {
      if (peer == rank) continue;
      const std::vector<char> address = transportContext_->createPair(peer)->address().bytes();
      own.append(address.begin(), address.end());
    }
    const std::vector<std::string> all = group.exchange(own);
    const size_t length = own.size() / (size - 1);
    for (int peer = 0; peer < size; ++peer) {
      if (peer == rank) continue;
      if (all[peer].size() != own.size()) throw InputError("the nodes have different versions of Gloo");
      const std::string address = all[peer].substr((rank < peer ? rank : rank - 1) * length, length);
      transportContext_->getPair(peer)->connect({address.begin(), address.end()});
    }
    setTimeout(kNoTimeout);
  }
};

void add_floats(void* sums, const void* left, const void* right, size_t count) {
  for (size_t i = 0; i < count; ++i)
    static_cast<float*>(sums)[i] = static_cast<const float*>(left)[i] + static_cast<const float*>(right)[i];
}

template <class Operation>
void among_nodes(const Operation& operation) {
  try {
    operation();
  } catch (const gloo::Exception& error) {
    throw std::runtime_error(std::string("lost a node of the group: ") + error.what());
  }
}

}  // namespace

Mesh::Mesh(const GroupSetup& group) {
  among_nodes([&] { context_ = std::make_shared<ConnectedContext>(group); });
}

void Mesh::all_reduce(float* values, size_t count) {
  gloo::AllreduceOptions options(context_);
  options.setOutput(values, count);
  options.setReduceFunction(add_floats);
  // Its rounds grow with the logarithm of the nodes, and a ring's with their number.
  options.setAlgorithm(gloo::AllreduceOptions::Algorithm::BCUBE);
  among_nodes([&] { gloo::allreduce(options); });
}

void Mesh::gather(const std::byte* own, std::byte* all, size_t bytes) {
  gloo::GatherOptions options(context_);
  options.setRoot(0);
  options.setInput(const_cast<std::byte*>(own), bytes);
  if (context_->rank == 0) options.setOutput(all, bytes * context_->size);
  among_nodes([&] { gloo::gather(options); });
}

void Mesh::broadcast(std::byte* values, size_t bytes) {
  gloo::BroadcastOptions options(context_);
  options.setRoot(0);
  options.setOutput(values, bytes);
  among_nodes([&] { gloo::broadcast(options); });
}

// Gloo has no call for this. But when any wait times out, it closes every connection and fails all others.
void Mesh::abort() {
  try {
    context_->createUnboundBuffer(nullptr, 0)->waitRecv(std::chrono::milliseconds(1));
  } catch (const gloo::IoException&) {
    return;
  }
  invariant(false, "a wait for nothing times out");
}

}  // namespace lorafleet::kernels::cpu
