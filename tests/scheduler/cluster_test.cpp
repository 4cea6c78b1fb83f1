// Placement and failover over several replicas, in simulated time.
#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "tests/scheduler/fake_cluster.h"

namespace lorafleet::scheduler {
namespace {

using namespace std::chrono_literals;

// Each takes two pages.
std::vector<std::string> digests(int count) {
  std::vector<std::string> all;
  all.reserve(count);
  for (int i = 0; i < count; ++i)
    all.push_back({static_cast<char>('0' + i / 64), static_cast<char>('0' + i % 64)});
  return all;
}

uint64_t steps_of(const FakeCluster& cluster, size_t replica) {
  return cluster.replica(replica).status.steps;
}

struct Figures {
  uint64_t loads = 0;
  Time::duration p99_first_token;
};

// 1,000 adapters, and four replicas that hold 200 each beside their KV.
Figures serve_zipf_trace(bool round_robin) {
  constexpr int kRequests = 12000;
  const std::vector<std::string> adapters = digests(1000);
  FakeCluster cluster(adapters);
  for (int i = 0; i < 4; ++i) cluster.join(fake_capacity(2 * 200 + 8));
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): both placements get one trace.
  std::discrete_distribution<size_t> zipf(adapters.size(), 0.5, 1000.5,
                                          [](double place) { return 1 / place; });
  for (uint64_t id = 1; id <= kRequests; ++id) {
    const Request request = fake_request(id, 8, 1 + random() % 8, {adapters[zipf(random)]});
    round_robin ? cluster.submit_to(id % 4, request) : cluster.submit(request);
    cluster.run_for(std::chrono::milliseconds(random() % 8));
  }
  cluster.run_until_idle();

  std::vector<Time::duration> waits;
  waits.reserve(kRequests);
  for (const auto& [id, stream] : cluster.streams)
    waits.push_back(stream.first_token.value() - stream.arrival);
  std::ranges::sort(waits);
  Figures figures{.p99_first_token = waits[kRequests * 99 / 100]};
  for (size_t i = 0; i < 4; ++i) figures.loads += cluster.replica(i).status.adapter_loads;
  testing::Test::RecordProperty(
      round_robin ? "round_robin" : "placed",
      std::to_string(figures.loads) + " loads, p99 " + std::to_string(figures.p99_first_token / 1ms) + " ms");
  return figures;
}

TEST(Cluster, PlacementLoadsAtMostHalfAsManyAdaptersAsRoundRobinAndIsNoSlower) {
  const Figures placed = serve_zipf_trace(false);
  const Figures round_robin = serve_zipf_trace(true);
  EXPECT_LE(2 * placed.loads, round_robin.loads);
  EXPECT_LE(placed.p99_first_token, round_robin.p99_first_token);
}

TEST(Cluster, AColdAdapterIsLoadedOnceAndAHotOneSpreadsByTheReplicasSizes) {
  FakeCluster cluster({"a"});
  Capacity large = fake_capacity(256);
  large.replica.max_slots *= 3;
  cluster.join(fake_capacity(256));
  cluster.join(large);
  uint64_t id = 0;
  for (int turn = 0; turn < 5; ++turn) {
    for (int i = 0; i < 2; ++i) cluster.submit(fake_request(++id, 8, 4, {"a"}));
    cluster.run_until_idle();
  }
  EXPECT_EQ(steps_of(cluster, 1), 0U);

  for (int i = 0; i < 40; ++i) cluster.submit(fake_request(++id, 8, 4, {"a"}));
  EXPECT_NEAR(cluster.replica(0).status.running, 10, 1);
  EXPECT_NEAR(cluster.replica(1).status.running, 30, 1);
}

TEST(Cluster, AChatsNextTurnGoesWhereItsPrefixLies) {
  FakeCluster cluster({});
  for (int i = 0; i < 3; ++i) cluster.join(fake_capacity(256));
  // The chats share their first 40 tokens, and arrive while the replicas are so busy that they spread.
  const auto turn = [](uint64_t chat, int length, uint64_t id) {
    Request request = fake_request(chat, length, 2);
    std::fill_n(request.submit.tokens.begin(), 40, 7);
    request.submit.id = messages::RequestId{id};
    return request;
  };
  for (uint64_t chat = 0; chat < 9; ++chat) cluster.submit(turn(chat, 70, chat));
  cluster.run_until_idle();
  const auto hits = [&] {
    uint64_t tokens = 0;
    for (size_t i = 0; i < 3; ++i) tokens += cluster.replica(i).status.prefix_hit_tokens;
    return tokens;
  };
  for (size_t i = 0; i < 3; ++i) EXPECT_GT(steps_of(cluster, i), 0U);
  for (uint64_t chat = 0; chat < 9; ++chat) {
    const uint64_t before = hits();
    cluster.submit(turn(chat, 100, 100 + chat));
    cluster.run_until_idle();
    EXPECT_EQ(hits() - before, 64U) << "chat " << chat;
  }
}

// Returns how many streams ended with all their tokens.
int run_with_faults(unsigned seed) {
  std::mt19937 random(seed);
  const std::vector<std::string> adapters = {"a", "bb", "c", "dd"};
  FakeCluster cluster(adapters);
  const auto join = [&] { cluster.join(fake_capacity(12 + random() % 12, 8 + random() % 40)); };
  join();
  for (uint64_t event = 1; event <= 30; ++event) {
    const unsigned kind = random() % 16;
    if (kind < 11) {
      const uint64_t text = random() % 3;  // So that prompts begin alike.
      Request request = fake_request(text, 2 + random() % 50, 1 + random() % 24, {adapters[random() % 4]});
      request.submit.id = messages::RequestId{event};
      if (random() % 2 == 0) request.submit.sampling.stop_tokens = {0};
      cluster.submit(request);
    } else if (kind == 11 && !cluster.streams.empty()) {
      cluster.cancel(cluster.streams.rbegin()->first);
    } else if (kind == 12 && cluster.replicas() > 0) {
      cluster.kill(random() % cluster.replicas());
    } else if (kind == 13) {
      cluster.restart_scheduler();
    } else {
      join();
    }
    cluster.run_for(std::chrono::milliseconds(random() % 40));
  }
  join();
  cluster.run_until_idle();

  int whole = 0;
  for (const auto& [id, stream] : cluster.streams) {
    std::vector<model::Token> expected = expected_tokens(stream.request);
    // A request that three dying workers in a row were running is given up.
    const bool cut = stream.cancelled || stream.failure == 503;
    if (cut) expected.resize(std::min(expected.size(), stream.generated.size()));
    EXPECT_EQ(stream.generated, expected);
    EXPECT_TRUE(stream.ends == 1 || (stream.ends == 0 && stream.cancelled));
    whole += static_cast<int>(!cut);
  }
  for (const messages::ReplicaStatus& replica : cluster.status().replicas)
    EXPECT_EQ(replica.kv_pages + replica.running + replica.waiting, 0);
  return whole;
}

TEST(Cluster, EveryStreamEndsOnceWithItsOwnTokensThroughLostWorkersAndSchedulers) {
  int whole = 0;
  for (unsigned seed = 0; seed < 1000 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    whole += run_with_faults(seed);
  }
  EXPECT_GT(whole, 15000);
}

}  // namespace
}  // namespace lorafleet::scheduler
