// A node's ranks read and write each other's memory between barriers. Its first rank speaks to other nodes.
#include "kernels/collectives.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <optional>
#include <stdexcept>

#include "base/error.h"
#include "kernels/cpu/collectives/mesh.h"

namespace lorafleet::kernels {
namespace cpu {
namespace {

// So many floats are summed at a time, which stay in the first-level cache until all have their copy.
constexpr size_t kBlockFloats = 1024;

class Barrier {
 public:
  explicit Barrier(int threads) : threads_(threads) {}

  void wait() {
    const uint32_t round = round_;
    if (round % 2 == 0 && ++arrived_ == threads_) {
      arrived_ = 0;
      round_ += 2;
      round_.notify_all();
      return;
    }
    if (round % 2 == 0) round_.wait(round);
    if (round_ % 2 != 0) throw std::runtime_error("another rank of the replica has failed");
  }

  // Whether this was the first call.
  bool abort() {
    const bool first = round_.fetch_or(1) % 2 == 0;
    round_.notify_all();
    return first;
  }

 private:
  int threads_;
  std::atomic<int> arrived_ = 0;
  std::atomic<uint32_t> round_ = 0;  // Odd once aborted.
};

struct Meeting {
  explicit Meeting(const GroupSetup& group) : barrier(group.node_ranks), posted(group.node_ranks) {
    if (group.nodes > 1) mesh.emplace(group);
  }

  Barrier barrier;
  std::vector<void*> posted;      // Each rank's memory, from a call's first barrier to its last.
  std::vector<std::byte> staged;  // The node's part of a gather.
  std::optional<Mesh> mesh;
};

class CpuCollectives final : public Collectives {
 public:
  CpuCollectives(std::shared_ptr<Meeting> meeting, int index) : meeting_(std::move(meeting)), index_(index) {}

  void all_reduce(void* values, size_t count, DType dtype, void* /*stream*/) override {
    invariant(dtype == DType::kFloat32, "the CPU's activations are float32");
    meet(values, [&] {
      const size_t ranks = meeting_->posted.size();
      for (size_t first = index_ * kBlockFloats; first < count && ranks > 1; first += ranks * kBlockFloats)
        sum_block(first, std::min(kBlockFloats, count - first));
      if (!meeting_->mesh) return;
      meeting_->barrier.wait();
      if (index_ > 0) return;
      meeting_->mesh->all_reduce(static_cast<float*>(values), count);
      hand_out(0, count * sizeof(float));
    });
  }

  void gather(const void* own, void* all, size_t bytes, void* /*stream*/) override {
    meet(const_cast<void*>(own), [&] {
      if (index_ > 0) return;
      auto* to = static_cast<std::byte*>(all);
      std::vector<std::byte>& staged = meeting_->staged;
      const size_t node_bytes = bytes * meeting_->posted.size();
      if (meeting_->mesh && staged.size() < node_bytes) staged.resize(node_bytes);
      std::byte* next = meeting_->mesh ? staged.data() : to;
      for (const void* from : meeting_->posted)
        next = std::copy_n(static_cast<const std::byte*>(from), bytes, next);
      if (meeting_->mesh) meeting_->mesh->gather(staged.data(), to, node_bytes);
    });
  }

  void broadcast(void* values, size_t bytes, void* /*stream*/) override {
    meet(values, [&] {
      if (index_ > 0) return;
      if (meeting_->mesh) meeting_->mesh->broadcast(static_cast<std::byte*>(values), bytes);
      hand_out(0, bytes);
    });
  }

  void abort() override {
    if (meeting_->barrier.abort() && meeting_->mesh) meeting_->mesh->abort();
  }

 private:
  template <class Work>
  void meet(void* own, const Work& work) {
    meeting_->posted[index_] = own;
    meeting_->barrier.wait();
    work();
    meeting_->barrier.wait();
  }

  // In the order of the ranks, so that the same batch gives the same bits.
  void sum_block(size_t first, size_t count) const {
    float* __restrict sums = static_cast<float*>(meeting_->posted.front()) + first;
    for (size_t rank = 1; rank < meeting_->posted.size(); ++rank) {
      const float* __restrict part = static_cast<const float*>(meeting_->posted[rank]) + first;
      for (size_t i = 0; i < count; ++i) sums[i] += part[i];
    }
    if (!meeting_->mesh) hand_out(first * sizeof(float), count * sizeof(float));
  }

  // From the node's first rank to its others.
  void hand_out(size_t offset, size_t bytes) const {
    const std::vector<void*>& posted = meeting_->posted;
    for (size_t rank = 1; rank < posted.size(); ++rank)
      std::memcpy(static_cast<std::byte*>(posted[rank]) + offset, static_cast<std::byte*>(posted[0]) + offset,
                  bytes);
  }

  std::shared_ptr<Meeting> meeting_;
  size_t index_;  // Within the node.
};

}  // namespace
}  // namespace cpu

std::vector<std::unique_ptr<Collectives>> make_cpu_collectives(const GroupSetup& group) {
  const auto meeting = std::make_shared<cpu::Meeting>(group);
  std::vector<std::unique_ptr<Collectives>> ends;
  ends.reserve(group.node_ranks);
  for (int index = 0; index < group.node_ranks; ++index)
    ends.push_back(std::make_unique<cpu::CpuCollectives>(meeting, index));
  return ends;
}

}  // namespace lorafleet::kernels
