// What the scheduler's series make of the messages that pass a batcher.
#include <gmock/gmock.h>

#include "scheduler/metrics/metrics.h"

namespace lorafleet::scheduler {
namespace {

using messages::AdapterPlaced;
using messages::PlaceAdapter;
using messages::ResidentId;
using messages::Tier;
using testing::HasSubstr;
using testing::Not;

Time at(int ms) { return Time() + std::chrono::milliseconds(ms); }

class ReplicaMeterTest : public testing::Test {
 protected:
  void add(uint64_t ticket, std::vector<messages::AdapterChoice> adapters) {
    meter->on_request({.ticket = Ticket{ticket}, .submit = {.adapters = std::move(adapters)}});
  }

  void act(int ms, const std::vector<messages::Message>& sent, std::vector<StageChange> stages = {}) {
    Report report{.stages = std::move(stages)};
    meter->on_actions(sent, report, at(ms));
  }

  messages::Progress progress_of(uint64_t ticket) {
    Report report{.progress = {{.ticket = Ticket{ticket}}}};
    meter->on_actions({}, report, at(0));
    return report.progress[0].progress;
  }

  std::string text() const { return metrics.text(messages::ClusterStatus{}); }
  void expect(const std::string& line) const { EXPECT_THAT(text(), HasSubstr("\nlorafleet_" + line + "\n")); }

  Metrics metrics;
  std::optional<ReplicaMeter> meter{std::in_place, metrics, "r"};
};

TEST_F(ReplicaMeterTest, AStepIsNotChargedForTheOneBeforeItOrForIdleTime) {
  const messages::Step step{.runs = {{.rows = 1}, {.rows = 1}, {.rows = 30}},
                            .segments = {{.runs = 2}, {.runs = 1}}};
  act(0, {step, step});
  meter->on_reply(messages::StepResult{}, at(500));
  meter->on_reply(messages::StepResult{}, at(750));
  act(9000, {step});
  meter->on_reply(messages::StepResult{}, at(9250));
  expect("step_seconds_sum 1");
  expect(R"(replica_busy_seconds_total{replica="r"} 1)");
  expect("step_rows_sum 96");
  expect("step_requests_sum 9");
  expect("step_segments_sum 6");
  expect(R"(segment_rows_bucket{le="2"} 3)");
}

TEST_F(ReplicaMeterTest, EachRequestIsToldItsOwnWaitForLoadsOnce) {
  add(1, {{"a"}, {"b"}});
  add(2, {{"b"}});
  add(3, {{"a"}});
  act(0, {PlaceAdapter{ResidentId{1}, "a"}, PlaceAdapter{ResidentId{2}, "b"}},
      {{Ticket{1}, Stage::kRunning}});
  meter->on_reply(AdapterPlaced{ResidentId{1}, "", Tier::kDisk}, at(250));
  act(400, {}, {{Ticket{2}, Stage::kRunning}, {Ticket{3}, Stage::kRunning}});
  meter->on_reply(AdapterPlaced{ResidentId{2}, "", Tier::kStore}, at(500));
  EXPECT_EQ(progress_of(1).load_us, 500'000);
  EXPECT_EQ(progress_of(1).load_us, 0);
  EXPECT_EQ(progress_of(2).load_us, 100'000);
  EXPECT_EQ(progress_of(3).load_us, 0);
  expect(R"(tier_hits_total{tier="pool"} 1)");
  expect(R"(tier_hits_total{tier="disk"} 1)");
  expect(R"(tier_hits_total{tier="store"} 2)");
  expect(R"(tier_load_seconds_sum{tier="disk"} 0.25)");
  expect(R"(tier_load_seconds_count{tier="store"} 1)");
}

TEST_F(ReplicaMeterTest, AFailedLoadIsNoHit) {
  add(1, {{"a"}});
  act(0, {PlaceAdapter{ResidentId{1}, "a"}}, {{Ticket{1}, Stage::kRunning}});
  meter->on_reply(AdapterPlaced{ResidentId{1}, "no memory"}, at(1));
  expect("failed_loads_total 1");
  expect(R"(tier_hits_total{tier="host"} 0)");
}

TEST_F(ReplicaMeterTest, APreemptionIsToldWithTheNextToken) {
  add(1, {});
  act(0, {}, {{Ticket{1}, Stage::kRunning}, {Ticket{1}, Stage::kWaiting}, {Ticket{1}, Stage::kRunning}});
  EXPECT_EQ(progress_of(1).preemptions, 1);
  EXPECT_EQ(progress_of(1).preemptions, 0);
}

TEST_F(ReplicaMeterTest, AReplicasSeriesEndWithItAndTheFleetsGoOn) {
  act(0, {messages::EvictAdapter{}});
  meter.reset();
  EXPECT_THAT(text(), Not(HasSubstr("replica=")));
  expect("evictions_total 1");
}

TEST_F(ReplicaMeterTest, AnUnknownStatusIsNotAWishForNoReplica) {
  expect("desired_replicas 0");
  EXPECT_THAT(metrics.text(std::nullopt), Not(HasSubstr("desired_replicas")));
}

}  // namespace
}  // namespace lorafleet::scheduler
