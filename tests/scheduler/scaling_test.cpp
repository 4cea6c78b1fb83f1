// The number of replicas follows the load, and not its noise.
#include "scheduler/cluster/scaling.h"

#include <gmock/gmock.h>

#include <functional>

namespace lorafleet::scheduler {
namespace {

using namespace std::chrono_literals;
using messages::ClusterStatus;
using messages::ReplicaStatus;
using testing::ElementsAre;

ReplicaStatus replica(int running, int waiting = 0, int pinned_pages = 0) {
  return {.state = "ready",
          .running = running,
          .waiting = waiting,
          .total_pages = 100,
          .max_running = 256,
          .pinned_pages = pinned_pages};
}

// The requests lie evenly on as many replicas as were asked for.
ClusterStatus spread(int requests, int replicas) {
  ClusterStatus status{.unplaced = replicas == 0 ? requests : 0};
  for (int i = 0; i < replicas; ++i) status.replicas.push_back(replica((requests + i) / replicas));
  return status;
}

struct Scaling : testing::Test {
  // Returns each new number that was asked for.
  std::vector<int> run(std::chrono::milliseconds duration, const std::function<ClusterStatus()>& status) {
    std::vector<int> changes;
    for (const Time end = now + duration; now < end; now += Scaler::kPeriod) {
      const int before = std::exchange(desired, scaler.update(status(), now));
      if (desired != before) changes.push_back(desired);
    }
    return changes;
  }
  std::vector<int> run(std::chrono::milliseconds duration, int requests) {
    return run(duration, [&] { return spread(requests, desired); });
  }

  Time now;
  Scaler scaler{{.max_replicas = 5, .target_requests = 10, .up_after = 2s, .down_after = 60s}, now};
  int desired = 0;
};

TEST_F(Scaling, TheFirstReplicaComesAtOnceAndMoreOnlyIfTheLoadLasts) {
  EXPECT_THAT(run(100s, 0), ElementsAre());
  EXPECT_THAT(run(Scaler::kPeriod, 30), ElementsAre(1));
  EXPECT_THAT(run(1s, 30), ElementsAre());
  EXPECT_THAT(run(10s, 5), ElementsAre());
  EXPECT_THAT(run(3s, 30), ElementsAre(3));
  EXPECT_THAT(run(3s, 1000), ElementsAre(5));
}

TEST_F(Scaling, QuietMustLastBeforeReplicasGo) {
  run(100s, 30);
  EXPECT_THAT(run(59s, 0), ElementsAre());
  run(1s, 30);
  EXPECT_THAT(run(59s, 0), ElementsAre());
  EXPECT_THAT(run(2s, 0), ElementsAre(0));
}

TEST_F(Scaling, ALoadThatWandersAroundABoundaryDoesNotFlap) {
  run(100s, 21);
  for (int turn = 0; turn < 10; ++turn) {
    EXPECT_THAT(run(100s, 18), ElementsAre());
    EXPECT_THAT(run(100s, 22), ElementsAre());
  }
  EXPECT_THAT(run(100s, 14), ElementsAre(2));
}

TEST_F(Scaling, RequestsThatEndBetweenSamplesKeepAReplica) {
  run(100s, 1);
  ClusterStatus status = spread(0, 1);
  for (int turn = 0; turn < 10; ++turn) {
    ++status.replicas[0].steps;
    EXPECT_THAT(run(50s, [&] { return status; }), ElementsAre());
  }
}

TEST_F(Scaling, AFullPoolAsksForMoreAndKeepsThem) {
  // Three requests fill a pool, and there are six.
  const auto status = [&] {
    ClusterStatus cluster = spread(6, std::max(1, desired));
    for (ReplicaStatus& one : cluster.replicas) {
      const int running = std::min(3, one.running);
      one = replica(running, one.running - running, 33 * running);
    }
    return cluster;
  };
  EXPECT_THAT(run(1000s, status), ElementsAre(1, 3));
}

TEST_F(Scaling, OneRequestThatFillsAPoolNeedsOneReplica) {
  EXPECT_THAT(run(100s, [] { return ClusterStatus{.replicas = {replica(1, 0, 100)}}; }), ElementsAre(1));
}

TEST_F(Scaling, AJobWakesTheCluster) {
  EXPECT_THAT(run(100s, [] { return ClusterStatus{.job_lines = 50000}; }), ElementsAre(1));
}

TEST_F(Scaling, ARequestThatNoReplicaTakesAsksForAnother) {
  ClusterStatus status{.replicas = {replica(0), replica(0)}, .unplaced = 1};
  status.replicas[0].merge = "a";
  status.replicas[1].state = "drained";
  EXPECT_THAT(run(100s, [&] { return status; }), ElementsAre(2, 3));
}

TEST_F(Scaling, ARestartedSchedulerKeepsTheReplicasThatItFinds) {
  EXPECT_THAT(run(59s, [] { return spread(0, 4); }), ElementsAre(4));
  EXPECT_THAT(run(2s, [] { return spread(0, 4); }), ElementsAre(0));
}

TEST_F(Scaling, TheFewestStay) {
  scaler = Scaler({.min_replicas = 2}, now);
  EXPECT_THAT(run(100s, 0), ElementsAre(2));
}

}  // namespace
}  // namespace lorafleet::scheduler
