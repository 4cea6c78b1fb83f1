// The bounds of the meter, and of a tenant's bytes.
#include <gmock/gmock.h>

#include "gateway/api/error.h"
#include "gateway/tenants/byte_budget.h"
#include "gateway/tenants/meter.h"

namespace lorafleet::gateway {
namespace {

using testing::SizeIs;

TEST(ByteBudget, RefusesOnlyTheLargeClaimsOfTheTenantThatIsFull) {
  constexpr uint64_t kLimit = 1 << 22;
  const auto budget = std::make_shared<ByteBudget>(kLimit, "bodies");
  ByteBudget::Claim second(budget, "acme");
  {
    ByteBudget::Claim alone(budget, "acme");
    alone.resize(2 * kLimit);
    EXPECT_THROW(second.resize(ByteBudget::kSmallBytes + 1), ApiError);
    second.resize(ByteBudget::kSmallBytes);
    ByteBudget::Claim(budget, "bolt").resize(kLimit);
  }
  second.resize(kLimit);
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
