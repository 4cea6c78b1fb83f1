// Rates against a scripted clock, and the bounds of the meter.
#include "gateway/tenants/limiter.h"

#include <gmock/gmock.h>

#include "gateway/tenants/meter.h"

namespace lorafleet::gateway {
namespace {

using namespace std::chrono_literals;
using testing::Contains;
using testing::Pair;
using testing::SizeIs;

TEST(Limiter, AdmitsAMinutesWorthAtOnceAndThenTheRate) {
  const Caller caller{.tenant = "acme", .limits = {.requests_per_minute = 120}};
  Limiter limiter;
  const auto admitted_at = [&](Time now) {
    int count = 0;
    for (; !limiter.begin(caller, 1, now); ++count) limiter.end("acme");
    return count;
  };
  EXPECT_EQ(admitted_at(Time()), 120);
  EXPECT_EQ(admitted_at(Time(5s)), 10);
  EXPECT_EQ(admitted_at(Time(1h)), 120);
  EXPECT_FALSE(limiter.begin({.tenant = "bolt", .limits = caller.limits}, 1, Time(1h)));
}

TEST(Limiter, ADebtOfTokensIsPaidByTheTimeThatItNames) {
  Caller caller{.tenant = "acme", .limits = {.tokens_per_minute = 60}};
  Limiter limiter;
  ASSERT_FALSE(limiter.begin(caller, 100, Time()));
  limiter.take("acme", 50);
  limiter.end("acme");
  EXPECT_THAT(limiter.begin(caller, 1, Time()).value().response().headers,
              Contains(Pair("Retry-After", "91")));
  EXPECT_TRUE(limiter.begin(caller, 1, Time(90s)));
  EXPECT_FALSE(limiter.begin(caller, 500, Time(91s)));
  caller.limits.tokens_per_minute = 1000;
  EXPECT_FALSE(limiter.begin(caller, 1, Time(91s)));
}

TEST(Meter, HoldsSoManyRequestsAndReportsThemInParts) {
  Meter meter(Meter::kMaxReportedRequests + 1);
  for (uint64_t id = 0; id < Meter::kMaxReportedRequests + 5; ++id)
    meter.record({id, {.counts = {1, 1, 0, 1}}}, Meter::State::kEnded);
  meter.on_stored(meter.report());
  const messages::UsageReport rest = meter.report();
  EXPECT_THAT(rest.requests, SizeIs(1));
  EXPECT_THAT(rest.settled, SizeIs(Meter::kMaxReportedRequests));
  meter.on_stored(rest);
  EXPECT_FALSE(meter.has_ended_requests());
}

}  // namespace
}  // namespace lorafleet::gateway
