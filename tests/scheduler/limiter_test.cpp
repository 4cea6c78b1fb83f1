// Rates against a scripted clock.
#include "scheduler/cluster/limiter.h"

#include <gtest/gtest.h>

namespace lorafleet::scheduler {
namespace {

using namespace std::chrono_literals;

class Limits : public testing::Test {
 protected:
  messages::PermitReply ask(Time now) {
    call.id = messages::RequestId{++asked_};
    return limiter.ask(messages::Epoch{asked_ % 2}, call, now);
  }

  int admitted_at(Time now) {
    int count = 0;
    while (ask(now).refusal.empty()) ++count;
    return count;
  }

  Limiter limiter;
  messages::AskPermit call{.tenant = "acme"};

 private:
  uint64_t asked_ = 0;
};

TEST_F(Limits, AMinutesWorthIsAdmittedAtOnceAndThenTheRate) {
  call.limits.requests_per_minute = 120;
  EXPECT_EQ(admitted_at(Time()), 120);
  EXPECT_EQ(admitted_at(Time(5100ms)), 10);
  EXPECT_EQ(admitted_at(Time(1h)), 120);
  call.tenant = "bolt";
  EXPECT_EQ(admitted_at(Time(1h)), 120);
}

TEST_F(Limits, TokensAreSetAsideAndWhatIsUnusedComesBack) {
  call.limits.tokens_per_minute = 60;
  call.tokens = 50;
  const messages::RequestId first = ask(Time()).id;
  EXPECT_EQ(ask(Time()).wait_ms, 40'000);
  limiter.take_back({first, -45}, Time());
  EXPECT_EQ(admitted_at(Time()), 1);
}

TEST_F(Limits, LinesOfJobsLeaveHalfToOtherRequests) {
  call.limits.requests_per_minute = 100;
  call.background = true;
  EXPECT_EQ(admitted_at(Time()), 50);
  call.background = false;
  EXPECT_EQ(admitted_at(Time()), 50);
}

TEST_F(Limits, ALostGatewaysRequestsNoLongerCountAsConcurrent) {
  call.limits.concurrent_requests = 6;
  EXPECT_EQ(admitted_at(Time()), 6);
  limiter.on_gateway_down(messages::Epoch{1});
  EXPECT_EQ(admitted_at(Time()), 3);
}

}  // namespace
}  // namespace lorafleet::scheduler
