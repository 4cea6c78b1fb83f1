// The plain logic of a group: joining replies, timing stalls, and the door.
#include <gmock/gmock.h>

#include <thread>

#include "base/error.h"
#include "worker/group/channel.h"
#include "worker/group/replies.h"
#include "worker/watchdog.h"

namespace lorafleet::worker {
namespace {

using namespace messages;
using namespace std::chrono_literals;
using Messages = std::vector<Message>;

TEST(Replies, AStepIsAnsweredWithNodeZerosTokensOnceAllHaveEndedIt) {
  Replies replies(3);
  const StepResult tokens{.number = 7, .runs = {{.tokens = {{.token = 5}}}}};
  EXPECT_TRUE(replies.take(1, StepResult{.number = 7}).to_scheduler.empty());
  EXPECT_TRUE(replies.take(1, StepResult{.number = 8}).to_scheduler.empty());
  EXPECT_TRUE(replies.take(0, tokens).to_scheduler.empty());
  EXPECT_TRUE(replies.take(2, StepResult{.number = 7}).to_scheduler == Messages{tokens});
}

TEST(Replies, ALeaveNeverOvertakesTheRegistration) {
  Replies replies(2);
  replies.take(1, Register{.name = "follower", .drained = true});
  EXPECT_TRUE(replies.take(1, Leave{}).to_scheduler.empty());
  const Messages expected = {Register{.name = "leader", .drained = true}, Leave{}};
  EXPECT_TRUE(replies.take(0, Register{.name = "leader"}).to_scheduler == expected);
}

TEST(Replies, AnAdapterThatOneNodeCannotPlaceIsEvictedFromAll) {
  Replies replies(2);
  const AdapterPlaced failed{.resident = ResidentId{4}, .error = "damaged", .tier = Tier::kStore};
  replies.take(1, failed);
  const Replies::Actions actions = replies.take(0, AdapterPlaced{.resident = ResidentId{4}});
  EXPECT_TRUE(actions.to_scheduler == Messages{failed});
  EXPECT_TRUE(actions.to_nodes == Messages{EvictAdapter{ResidentId{4}}});
}

TEST(Replies, AMergeThatFailsOnOneNodeIsUndoneOnAllBeforeItIsReported) {
  Replies replies(2);
  replies.take(0, AdaptersMerged{"no room"});
  const Replies::Actions undo = replies.take(1, AdaptersMerged{});
  EXPECT_TRUE(undo.to_nodes == Messages{MergeAdapters{}} && undo.to_scheduler.empty());
  EXPECT_TRUE(replies.take(1, AdaptersMerged{}).to_scheduler.empty());
  EXPECT_TRUE(replies.take(0, AdaptersMerged{}).to_scheduler == Messages{AdaptersMerged{"no room"}});
  replies.take(0, AdaptersMerged{});
  EXPECT_TRUE(replies.take(1, AdaptersMerged{}).to_scheduler == Messages{AdaptersMerged{}});
}

class StallTimerTest : public testing::Test {
 protected:
  // How many ticks it takes to stall; 0 if a hundred are too few.
  int ticks_to_stall(const std::function<Progress(int)>& progress) {
    for (int tick = 1; tick <= 100; ++tick) {
      now_ += 1s;
      if (timer_.stalled(progress(tick), now_)) return tick;
    }
    return 0;
  }

  StallTimer::Clock::time_point now_;
  StallTimer timer_{10s, now_};
};

TEST_F(StallTimerTest, NeitherIdlenessNorSlowProgressIsAStall) {
  EXPECT_EQ(ticks_to_stall([](int) { return std::nullopt; }), 0);
  EXPECT_EQ(ticks_to_stall([](int tick) { return tick / 9; }), 0);
  EXPECT_EQ(ticks_to_stall([](int) { return 1000; }), 11);
}

TEST_F(StallTimerTest, AProcessThatWasPausedWaitsOneMoreTimeout) {
  EXPECT_FALSE(timer_.stalled(1, now_ += 1s));
  EXPECT_FALSE(timer_.stalled(1, now_ += 1h));
  EXPECT_EQ(ticks_to_stall([](int) { return 1; }), 10);
}

TEST(Channel, AdmitsOnlyNodesThatKnowTheSecret) {
  const ConnectionSetup setup{.timeout_ms = 300};
  Channel leader("127.0.0.1", setup);
  MeetingPlace stale = leader.place();
  stale.secret.assign(stale.secret.size(), 'x');
  const std::jthread stranger([&] { EXPECT_THROW(Channel("127.0.0.1", setup).enter(stale, 1), InputError); });
  EXPECT_THAT([&] { leader.admit(2); }, testing::ThrowsMessage<InputError>(testing::HasSubstr("only 0 of")));
}

}  // namespace
}  // namespace lorafleet::worker
