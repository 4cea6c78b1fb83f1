// Takes the place of the NCCL collectives, for ranks that are threads of one process.
#include "kernels/collectives.h"

#include <algorithm>
#include <condition_variable>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>

#include "config/error.h"
#include "tests/emulator/streams.h"

namespace lorafleet::emulator {
namespace {

using model::DType;
using Bytes = std::vector<std::byte>;

// A queue from each rank to each.
class Post {
 public:
  void send(int from, int to, const void* data, size_t bytes) {
    const auto* first = static_cast<const std::byte*>(data);
    const std::scoped_lock lock(mutex_);
    queues_[{from, to}].emplace_back(first, first + bytes);
    changed_.notify_all();
  }

  void receive(int from, int to, void* data, size_t bytes) {
    std::unique_lock lock(mutex_);
    std::deque<Bytes>& queue = queues_[{from, to}];
    changed_.wait(lock, [&] { return aborted_ || !queue.empty(); });
    if (aborted_) throw std::runtime_error("another rank of the replica has failed");
    invariant(queue.front().size() == bytes, "the ranks make the same calls");
    std::ranges::copy(queue.front(), static_cast<std::byte*>(data));
    queue.pop_front();
  }

  void abort() {
    const std::scoped_lock lock(mutex_);
    aborted_ = true;
    changed_.notify_all();
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<std::pair<int, int>, std::deque<Bytes>> queues_;
  bool aborted_ = false;
};

class EmulatedCollectives final : public kernels::Collectives {
 public:
  EmulatedCollectives(std::shared_ptr<Post> post, int rank, int ranks)
      : post_(std::move(post)), rank_(rank), ranks_(ranks) {}

  void all_reduce(void* values, size_t count, DType dtype, void* stream) override {
    submit(static_cast<cudaStream_t>(stream), [=, this] {
      const size_t bytes = count * size_of(dtype);
      for (int peer = 0; peer < ranks_; ++peer) post_->send(rank_, peer, values, bytes);
      std::vector<float> sums(count);
      std::vector<float> terms(count);
      for (int peer = 0; peer < ranks_; ++peer) {
        post_->receive(peer, rank_, values, bytes);
        model::convert(values, dtype, terms.data(), DType::kFloat32, count);
        std::ranges::transform(sums, terms, sums.begin(), std::plus());
      }
      model::convert(sums.data(), DType::kFloat32, values, dtype, count);
    });
  }

  void gather(const void* own, void* all, size_t bytes, void* stream) override {
    submit(static_cast<cudaStream_t>(stream), [=, this] {
      post_->send(rank_, 0, own, bytes);
      for (int peer = 0; rank_ == 0 && peer < ranks_; ++peer)
        post_->receive(peer, 0, static_cast<std::byte*>(all) + peer * bytes, bytes);
    });
  }

  void broadcast(void* values, size_t bytes, void* stream) override {
    submit(static_cast<cudaStream_t>(stream), [=, this] {
      if (rank_ != 0) return post_->receive(0, rank_, values, bytes);
      for (int peer = 1; peer < ranks_; ++peer) post_->send(0, peer, values, bytes);
    });
  }

  void abort() override { post_->abort(); }

 private:
  std::shared_ptr<Post> post_;
  int rank_;
  int ranks_;
};

}  // namespace
}  // namespace lorafleet::emulator

namespace lorafleet::kernels {

std::vector<std::unique_ptr<Collectives>> make_cuda_collectives(const GroupSetup& group) {
  if (group.nodes > 1) throw InputError("emulated GPUs make a replica only within one process");
  const auto post = std::make_shared<emulator::Post>();
  std::vector<std::unique_ptr<Collectives>> ends;
  ends.reserve(group.ranks());
  for (int rank = 0; rank < group.ranks(); ++rank)
    ends.push_back(std::make_unique<emulator::EmulatedCollectives>(post, rank, group.ranks()));
  return ends;
}

}  // namespace lorafleet::kernels
