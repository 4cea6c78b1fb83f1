// Whom a request is counted for, and how large /metrics can grow.
#include "gateway/metrics/metrics.h"

#include <fmt/format.h>
#include <gmock/gmock.h>

namespace lorafleet::gateway {
namespace {

using testing::HasSubstr;
using testing::Not;

RequestMeter::Time at(int ms) { return RequestMeter::Time() + std::chrono::milliseconds(ms); }

class MetricsTest : public testing::Test {
 protected:
  void serve(const MeteredRequest& request) {
    RequestMeter meter(metrics, request);
    meter.begin(10);
    meter.on_progress(0, {.cached_tokens = 4, .queued_us = 250'000, .load_us = 125'000}, 1, at(500));
    meter.on_progress(0, {.cached_tokens = 4, .queued_us = 250'000, .preemptions = 1}, 1, at(1500));
    meter.succeed(at(1500));
  }

  // 10,000 adapters of 200 tenants run on 256 replicas.
  std::string crowded_text(const std::string& padding) {
    messages::CatalogChange change;
    messages::ClusterStatus status;
    for (int i = 0; i < 10000; ++i) {
      const std::string name = fmt::format("support-bot-{:05}{}", i, padding);
      change.added.push_back({.name = name, .versions = {{1, std::to_string(i)}}, .active = 1});
      status.running_digests.push_back(std::to_string(i));
      serve({.tenant = fmt::format("customer-{:03}", i % 200), .versions = {name + "@1"}});
    }
    status.waiting_digests = status.running_digests;
    for (int i = 0; i < 256; ++i) {
      status.replicas.push_back({.id = fmt::format("lorafleet-worker-6d5f7c9b8d-{:05}{}", i, padding),
                                 .steps = 123456789,
                                 .rows = 12345678901});
    }
    catalog.apply(change);
    return metrics.text(status, catalog, 0);
  }

  std::string text() const { return metrics.text(std::nullopt, catalog, 0); }
  void expect(const std::string& line) const { EXPECT_THAT(text(), HasSubstr("\nlorafleet_" + line + "\n")); }

  Metrics metrics;
  CatalogMirror catalog{"base"};
};

TEST_F(MetricsTest, ARequestCountsInAllForItsTenantAndForItsAdapter) {
  serve({.tenant = "t", .versions = {"a@3"}});
  for (const auto& [prefix, labels] :
       {std::pair{"", ""}, {"tenant_", R"({tenant="t"})"}, {"adapter_", R"({adapter="a",tenant="t"})"}}) {
    expect(fmt::format("{}prompt_tokens_total{} 10", prefix, labels));
    expect(fmt::format("{}cached_tokens_total{} 4", prefix, labels));
    expect(fmt::format("{}generated_tokens_total{} 2", prefix, labels));
    expect(fmt::format("{}queue_seconds_sum{} 0.25", prefix, labels));
    expect(fmt::format("{}load_wait_seconds_total{} 0.125", prefix, labels));
    expect(fmt::format("{}preemptions_total{} 1", prefix, labels));
  }
  expect(R"(tenant_first_token_seconds_sum{tenant="t"} 0.5)");
  expect(R"(tenant_next_token_seconds_sum{tenant="t"} 1)");
}

TEST_F(MetricsTest, NoNameCanTakeAReservedLabel) {
  serve({});
  serve({.tenant = "@other", .versions = {"b@1", "a@2"}});
  expect(R"(adapter_prompt_tokens_total{adapter="@base",tenant="@operator"} 10)");
  expect(R"(adapter_prompt_tokens_total{adapter="a,b",tenant="\\x40other"} 10)");
  expect(R"(tenant_prompt_tokens_total{tenant="@other"} 0)");
}

TEST_F(MetricsTest, ALineOfAJobCountsOnlyItsTokens) {
  serve({.background = true});
  expect("generated_tokens_total 2");
  expect(R"(requests_total{status="200"} 0)");
  expect("time_to_first_token_seconds_count 0");
  expect("preemptions_total 0");
}

TEST_F(MetricsTest, ARefusalCountsForItsTenant) {
  metrics.count_request(429, "t");
  expect(R"(tenant_requests_total{tenant="t",outcome="throttled"} 1)");
}

TEST_F(MetricsTest, ALostSchedulerIsNotAWishForNoReplica) {
  EXPECT_THAT(metrics.text(messages::ClusterStatus{}, catalog, 0),
              HasSubstr("\nlorafleet_desired_replicas 0\n"));
  EXPECT_THAT(text(), Not(HasSubstr("desired_replicas")));
}

TEST_F(MetricsTest, TenThousandAdaptersAnd256ReplicasFitInAMebibyte) {
  const std::string text = crowded_text("");
  RecordProperty("bytes", std::to_string(text.size()));
  EXPECT_LT(text.size(), 1 << 20);
  EXPECT_THAT(text, HasSubstr("\nlorafleet_omitted_series 0\n"));
  EXPECT_THAT(text, HasSubstr(R"(adapter_prompt_tokens_total{adapter="@other",tenant="@other"} 99000)"));
}

TEST_F(MetricsTest, AQuietCanaryTakesThePlaceOfABusyVersion) {
  for (int i = 0; i < 3000; ++i) serve({.versions = {fmt::format("busy-{}@1", i % 30)}});
  for (int i = 0; i < 10; ++i) serve({.tenant = "t", .versions = {"tried@2"}, .has_canary = true});
  expect(R"(version_generated_tokens_total{adapter="tried",tenant="t",version="2"} 12)");
}

TEST_F(MetricsTest, TheLongestNamesFitInAMebibyte) {
  EXPECT_LT(crowded_text(std::string(230, '"')).size(), 1 << 20);
}

}  // namespace
}  // namespace lorafleet::gateway
