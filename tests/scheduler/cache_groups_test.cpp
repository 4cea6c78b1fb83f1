// Cache groups with sliding windows, in the batcher and the prefix cache.
#include <gmock/gmock.h>

#include <algorithm>
#include <random>

#include "tests/scheduler/fake_replica.h"

namespace lorafleet::scheduler {
namespace {

Capacity windowed_capacity(int pages, std::vector<int> windows, int max_rows = 16) {
  Capacity capacity = fake_capacity(pages, max_rows);
  capacity.windows = std::move(windows);
  return capacity;
}

void expect_tokens_in_windows(FakeReplica& replica, const Request& request) {
  EXPECT_EQ(replica.outcomes[request.ticket].generated, expected_tokens(request, 0, replica.worker.windows));
}

// The second request repeats the first's prompt up to `shared` tokens.
Request continuing(const Request& first, int shared, int length) {
  Request request = fake_request(2, length, 4);
  std::copy_n(first.submit.tokens.begin(), shared, request.submit.tokens.begin());
  return request;
}

int most_pages_held(const std::vector<int>& windows, const Request& request) {
  FakeReplica replica(windowed_capacity(256, windows));
  int most = 0;
  replica.add(request);
  do {
    most = std::max(most, replica.status.kv_pages);
  } while (replica.end_step());
  expect_tokens_in_windows(replica, request);
  EXPECT_EQ(replica.status.kv_pages, 0);
  return most;
}

TEST(CacheGroups, AtEightTimesItsWindowARequestHoldsUnderAQuarterOfThePages) {
  for (const Request& request : {fake_request(1, 1000, 24), fake_request(1, 8, 1016)})
    EXPECT_LT(4 * most_pages_held({128}, request), most_pages_held({0}, request));
}

TEST(CacheGroups, ARequestMayBeLongerThanThePool) {
  const Request request = fake_request(1, 700, 300);
  EXPECT_NE(windowed_capacity(8, {0}).misfit(request), std::nullopt);
  EXPECT_EQ(windowed_capacity(8, {70}).misfit(request), std::nullopt);
  FakeReplica replica(windowed_capacity(8, {70}));
  replica.add(request);
  replica.run_until_idle();
  expect_tokens_in_windows(replica, request);
}

TEST(CacheGroups, PagesThatAWindowHasPassedStillServeAsAPrefix) {
  for (const std::vector<int>& windows : {std::vector{40}, {0, 40}, {20, 0, 50}}) {
    FakeReplica replica(windowed_capacity(256, windows));
    const Request first = fake_request(1, 400, 4);
    const Request second = continuing(first, 170, 200);
    for (const Request& request : {first, second}) {
      replica.add(request);
      replica.run_until_idle();
      expect_tokens_in_windows(replica, request);
    }
    EXPECT_EQ(replica.outcomes[second.ticket].cached_tokens, 160);
  }
}

TEST(CacheGroups, APrefixNeedsOnlyItsLastWindow) {
  FakeReplica replica(windowed_capacity(8, {40}));
  const Request first = fake_request(1, 400, 1);
  const Request second = continuing(first, 400, 410);
  for (const Request& request : {first, second}) {
    replica.add(request);
    replica.run_until_idle();
    expect_tokens_in_windows(replica, request);
  }
  EXPECT_EQ(replica.outcomes[second.ticket].cached_tokens, 400);
}

TEST(CacheGroups, RandomTrafficInASmallPoolGetsItsOwnTokens) {
  uint64_t preemptions = 0;
  uint64_t hit_tokens = 0;
  for (unsigned seed = 0; seed < 150 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    std::vector<int> windows(1 + random() % 3);
    for (int& window : windows) window = random() % 3 == 0 ? 0 : 1 + random() % 60;
    const Capacity capacity = windowed_capacity(2 + 13 * std::ssize(windows), windows, 4 + random() % 30);
    FakeReplica replica(capacity, 1 + random() % 2);
    const Request common = fake_request(1000, 150, 1);
    std::vector<Request> requests;
    for (uint64_t event = 1; event < 200; ++event) {
      const unsigned kind = random() % 20;
      if (kind < 2) {
        Request request =
            fake_request(event, 1 + random() % 150, 1 + random() % 50, {kind == 0 ? "a" : "bb"});
        std::copy_n(common.submit.tokens.begin(), random() % request.length(), request.submit.tokens.begin());
        replica.add(requests.emplace_back(request));
      } else if (kind < 6) {
        replica.end_copy();
      } else {
        replica.end_step();
      }
    }
    replica.run_until_idle();
    for (const Request& request : requests) expect_tokens_in_windows(replica, request);
    EXPECT_EQ(replica.status.kv_pages, 0);
    preemptions += replica.status.preemptions;
    hit_tokens += replica.status.prefix_hit_tokens;
  }
  EXPECT_GT(preemptions, 0U);
  EXPECT_GT(hit_tokens, 0U);
}

}  // namespace
}  // namespace lorafleet::scheduler
