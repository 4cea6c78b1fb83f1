// Placement, failover, quarantine and draining, one story at a time.
#include <gmock/gmock.h>

#include <algorithm>

#include "tests/simulation/cluster.h"

namespace lorafleet::simulation {
namespace {

using namespace std::chrono_literals;
using namespace scheduler;
using testing::ElementsAre;
using testing::IsEmpty;

class Scenario : public testing::Test {
 protected:
  void join(int count, int slots = 64) {
    WorkerSetup setup{
        .limits = fake_capacity(4096, 2048).replica, .step_time = 10ms, .row_time = 20us, .restart_time = 3s};
    setup.limits.max_slots = setup.limits.max_logit_rows = slots;
    cluster.join(count, setup);
  }
  void start_streams(int count, int max_tokens) {
    for (int i = 0; i < count; ++i) cluster.submit(fake_request(i, 30, max_tokens, {i % 2 == 0 ? "a" : "b"}));
    run_for(500ms);
  }
  void run_for(Duration time) { cluster.world.run_for(time); }
  messages::ClusterStatus status() const { return cluster.scheduler.status(); }
  messages::ReplicaStatus replica(size_t index) const { return status().replicas.at(index); }

  // Of all but the poison. Returns the longest pause.
  Duration finish_whole() {
    EXPECT_TRUE(cluster.finish());
    Duration longest{};
    for (const Stream& stream : cluster.streams) {
      if (stream.request.submit.tenant == "careless") continue;
      expect_whole(stream);
      longest = std::max(longest, stream.longest_pause);
    }
    return longest;
  }

  Cluster cluster{{.digests = {"a", "b", kStepPoison, kDecodePoison, kLoadPoison}}};
};

TEST_F(Scenario, AColdAdapterIsLoadedOnceAndAHotOneSpreadsByTheReplicasSizes) {
  join(1, 12);
  join(1, 36);
  for (int turn = 0; turn < 5; ++turn) {
    for (int i = 0; i < 2; ++i) cluster.submit(fake_request(i, 8, 4, {"a"}));
    run_for(1s);
  }
  EXPECT_EQ(replica(1).steps, 0U);
  for (int i = 0; i < 40; ++i) cluster.submit(fake_request(i, 8, 4, {"a"}));
  run_for(1ms);
  EXPECT_NEAR(replica(0).running, 10, 1);
  EXPECT_NEAR(replica(1).running, 30, 1);
}

TEST_F(Scenario, AChatsNextTurnGoesWhereItsPrefixLies) {
  join(3);
  // The chats share their first 40 tokens, and arrive while the replicas are so busy that they spread.
  const auto turn = [](uint64_t chat, int length) {
    Request request = fake_request(chat, length, 2);
    std::fill_n(request.submit.tokens.begin(), 40, 7);
    return request;
  };
  for (uint64_t chat = 0; chat < 9; ++chat) cluster.submit(turn(chat, 70));
  run_for(1s);
  const auto hits = [&] {
    return replica(0).prefix_hit_tokens + replica(1).prefix_hit_tokens + replica(2).prefix_hit_tokens;
  };
  for (size_t i = 0; i < 3; ++i) EXPECT_GT(replica(i).steps, 0U);
  for (uint64_t chat = 0; chat < 9; ++chat) {
    const uint64_t before = hits();
    cluster.submit(turn(chat, 100));
    run_for(1s);
    EXPECT_EQ(hits() - before, 64U) << "chat " << chat;
  }
}

TEST_F(Scenario, AReplicaThatJoinsTakesPartOfTheQueueAndPrefetchesTheHotAdapters) {
  join(1, 4);
  start_streams(3, 2);
  for (int i = 0; i < 40; ++i) cluster.submit(fake_request(i, 8, 200));
  run_for(100ms);
  join(1, 4);
  EXPECT_EQ(replica(1).running + replica(1).waiting, 20);
  EXPECT_THAT(cluster.workers[1].prefetched, ElementsAre("a", "b"));
  finish_whole();
}

TEST_F(Scenario, RepeatedKillsCostStreamsAShortPauseAndQuarantineNothing) {
  join(2);
  start_streams(50, 950);
  for (WorkerNode& worker : cluster.workers) worker.setup.restart_time = 300ms;
  for (int kill = 0; kill < 8; ++kill) {
    cluster.workers[kill % 2].kill();
    run_for(800ms);
  }
  EXPECT_LT(finish_whole(), 1s);
  EXPECT_EQ(status().lost_replicas, 8U);
  EXPECT_GE(status().failovers, 7U * 25);
  EXPECT_THAT(status().quarantined, IsEmpty());
}

TEST_F(Scenario, WorkersThatFreezeOneAfterAnotherBlameNoRequest) {
  join(5);
  start_streams(5, 400);
  for (int i = 0; i < 4; ++i) {
    cluster.workers[i].process.freeze(1h);
    run_for(200ms);
  }
  EXPECT_LT(finish_whole(), 7s);
  EXPECT_THAT(status().quarantined, IsEmpty());
}

TEST_F(Scenario, ResumedStreamsSpreadAfterTheSchedulerRestarts) {
  join(3);
  start_streams(48, 400);
  cluster.scheduler.kill();
  cluster.workers[1].process.freeze(500ms);
  cluster.workers[2].process.freeze(700ms);
  cluster.scheduler.start();
  run_for(1s);
  for (size_t i = 0; i < 3; ++i) EXPECT_NEAR(replica(i).running, 16, 2);
  finish_whole();
}

TEST_F(Scenario, ARollingRestartLosesNoReplicaAndFailsNoRequest) {
  join(2);
  start_streams(50, 950);
  for (WorkerNode& worker : cluster.workers) {
    worker.terminate();
    run_for(3500ms);
  }
  EXPECT_LT(finish_whole(), 1s);
  EXPECT_EQ(status().lost_replicas + status().failovers, 0U);
}

TEST_F(Scenario, ADrainedReplicaStaysSoThroughARestartOfTheSchedulerAndRequestsWait) {
  join(1);
  start_streams(4, 400);
  cluster.scheduler.drain("0", false);
  run_for(100ms);
  cluster.scheduler.kill();
  cluster.scheduler.start();
  run_for(2s);
  EXPECT_EQ(replica(0).state, "drained");
  EXPECT_EQ(status().unplaced, 4);
  cluster.scheduler.drain("0", true);
  finish_whole();
}

class Poison : public Scenario, public testing::WithParamInterface<std::tuple<std::string, int>> {
 protected:
  static Request poison(const std::string& kind) {
    if (kind.size() == 1) return fake_request(99, 20, 100, {kind});
    Request request = fake_request(99, 20, 100);
    if (kind == "constraint") return constrained(request, kPoison);
    request.submit.trace = kPoison;
    return request;
  }
};

TEST_P(Poison, IsQuarantinedForItsTenantAloneAndEveryOtherStreamEnds) {
  const auto& [kind, replicas] = GetParam();
  join(replicas);
  start_streams(50, 300);
  const Stream& first = cluster.submit(of_tenant(poison(kind), "careless"));
  while (first.live() && cluster.poisonings() < 10) {
    run_for(10ms);
    if (replicas >= 3 && kind != kDecodePoison) {
      EXPECT_THAT(status().replicas, testing::Not(IsEmpty()));
    }
  }
  finish_whole();
  EXPECT_EQ(first.failure, 503);
  // Each resume gets a token from its prefill, so that one takes a crash more to tell from chance.
  const int crashes = kind == kDecodePoison ? 5 : 4;
  EXPECT_EQ(cluster.poisonings(), crashes);
  EXPECT_THAT(status().quarantined, ElementsAre(testing::FieldsAre("careless", kind.size() == 1 ? kind : "",
                                                                   false, testing::Gt(0))));

  const Stream& retry = cluster.submit(of_tenant(poison(kind), "careless"));
  const Stream& sound = cluster.submit(of_tenant(fake_request(98, 20, 10), "careless"));
  run_for(1s);
  EXPECT_EQ(retry.failure, 503);
  expect_whole(sound);
  EXPECT_EQ(cluster.poisonings(), crashes);

  cluster.submit(of_tenant(poison(kind), "another"));
  run_for(200ms);
  EXPECT_GT(cluster.poisonings(), crashes) << "another tenant's request runs";
}

INSTANTIATE_TEST_SUITE_P(Kinds, Poison,
                         testing::Combine(testing::Values(kStepPoison, kDecodePoison, kLoadPoison, "prompt",
                                                          "constraint"),
                                          testing::Values(1, 3)));

TEST_F(Scenario, AnAdapterIsBarredOnlyOnceTwoOfItsRequestsAre) {
  join(1);
  for (const int poisonings : {4, 8, 8}) {
    const Stream& stream = cluster.submit(fake_request(cluster.streams.size(), 20, 10, {kStepPoison}));
    ASSERT_TRUE(cluster.finish());
    EXPECT_EQ(stream.failure, 503);
    EXPECT_EQ(cluster.poisonings(), poisonings);
  }
}

TEST_F(Scenario, TheChoicesOfAPromptComputeItOnce) {
  join(2);
  cluster.submit(fake_request(1, 500, 4, {"a"}), {.n = 16});
  finish_whole();
  const uint64_t drafts = replica(0).draft_tokens + replica(1).draft_tokens;
  EXPECT_LE(replica(0).rows + replica(1).rows - drafts, 500U + 16 * 5);
}

TEST_F(Scenario, AQuarantineEndsAfterItsTime) {
  join(1);
  const Stream& first = cluster.submit(fake_request(1, 20, 10, {kStepPoison}));
  ASSERT_TRUE(cluster.finish());
  EXPECT_EQ(first.failure, 503);
  run_for(59min);
  EXPECT_EQ(status().quarantined.size(), 1U);
  run_for(1min);
  EXPECT_THAT(status().quarantined, IsEmpty());
}

}  // namespace
}  // namespace lorafleet::simulation
