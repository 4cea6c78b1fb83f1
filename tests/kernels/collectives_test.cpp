// The CPU's collectives, with a thread for each rank and Gloo on loopback between the nodes.
#include "kernels/collectives.h"

#include <gtest/gtest.h>

#include <barrier>
#include <future>
#include <numeric>

namespace lorafleet::kernels {
namespace {

using Ends = std::vector<std::unique_ptr<Collectives>>;

template <class Work>
void at_once(int count, const Work& work) {
  std::vector<std::future<void>> running;
  running.reserve(count);
  for (int index = 0; index < count; ++index) running.push_back(std::async(std::launch::async, work, index));
  for (std::future<void>& one : running) one.get();
}

Ends connect(int nodes, int node_ranks) {
  Ends ends(static_cast<size_t>(nodes) * node_ranks);
  std::vector<std::string> posted(nodes);
  std::barrier all_posted(nodes);
  at_once(nodes, [&](int node) {
    const auto exchange = [&](const std::string& own) {
      posted[node] = own;
      all_posted.arrive_and_wait();
      return posted;
    };
    Ends own = make_cpu_collectives(
        {.nodes = nodes, .node_rank = node, .node_ranks = node_ranks, .exchange = exchange});
    std::ranges::move(own, ends.begin() + int64_t{node} * node_ranks);
  });
  return ends;
}

class CollectivesTest : public testing::TestWithParam<std::pair<int, int>> {
 protected:
  Ends ends_ = connect(GetParam().first, GetParam().second);
  int ranks_ = static_cast<int>(ends_.size());
};

TEST_P(CollectivesTest, EveryRankGetsTheSum) {
  at_once(ranks_, [&](int rank) {
    for (const int count : {1, 7, 1025, 40'001}) {
      std::vector<float> values(count);
      std::vector<float> expected(count);
      for (int i = 0; i < count; ++i) {
        values[i] = static_cast<float>(i % 101 << rank);
        expected[i] = static_cast<float>(i % 101 * ((1 << ranks_) - 1));
      }
      ends_[rank]->all_reduce(values.data(), count, DType::kFloat32, nullptr);
      EXPECT_EQ(values, expected);
    }
  });
}

TEST_P(CollectivesTest, RankZeroGathersInOrderAndBroadcasts) {
  std::vector<int> expected(size_t{2} * ranks_);
  std::iota(expected.begin(), expected.end(), 0);
  at_once(ranks_, [&](int rank) {
    const std::array own = {2 * rank, 2 * rank + 1};
    std::vector<int> all(expected.size(), -1);
    ends_[rank]->gather(own.data(), rank == 0 ? all.data() : nullptr, sizeof(own), nullptr);
    ends_[rank]->broadcast(all.data(), all.size() * sizeof(int), nullptr);
    EXPECT_EQ(all, expected);
  });
}

TEST_P(CollectivesTest, AnAbortEndsTheWaitForARankThatNeverComes) {
  const auto sum = [&](int rank) {
    float value = 1;
    ends_[rank]->all_reduce(&value, 1, DType::kFloat32, nullptr);
  };
  std::future<void> waiting = std::async(std::launch::async, sum, 0);
  EXPECT_EQ(waiting.wait_for(std::chrono::milliseconds(20)), std::future_status::timeout);
  ends_[0]->abort();
  EXPECT_THROW(waiting.get(), std::runtime_error);
  EXPECT_THROW(sum(0), std::runtime_error);
}

INSTANTIATE_TEST_SUITE_P(NodesAndRanks, CollectivesTest,
                         testing::Values(std::pair(1, 2), std::pair(1, 5), std::pair(2, 1), std::pair(3, 1),
                                         std::pair(6, 1), std::pair(3, 2)));

}  // namespace
}  // namespace lorafleet::kernels
