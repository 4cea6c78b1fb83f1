// The state of delta nets, and its snapshots in the prefix cache.
#include <gmock/gmock.h>

#include <algorithm>
#include <random>

#include "tests/scheduler/fake_replica.h"

namespace lorafleet::scheduler {
namespace {

Capacity capacity_with_state(int pages, int state_pages = 3, int max_rows = 64) {
  Capacity capacity = fake_capacity(pages, max_rows);
  capacity.state_pages = state_pages;
  return capacity;
}

Request sharing(uint64_t ticket, const Request& other, int shared, int length) {
  Request request = fake_request(ticket, length, 4);
  std::copy_n(other.submit.tokens.begin(), shared, request.submit.tokens.begin());
  return request;
}

int tokens_spared(FakeReplica& replica, const Request& request) {
  replica.add(request);
  replica.run_until_idle();
  EXPECT_EQ(replica.outcomes[request.ticket].generated, expected_tokens(request));
  EXPECT_EQ(replica.status.kv_pages, 0);
  return replica.outcomes[request.ticket].cached_tokens;
}

// Whether anything but a step was under way.
bool end_waits(FakeReplica& replica) {
  return replica.end_copy() || replica.end_compilation() || replica.end_mask();
}

TEST(States, ANextTurnStartsNearTheEndOfThePromptBefore) {
  FakeReplica replica(capacity_with_state(128));
  const Request first = fake_request(1, 210, 4);
  EXPECT_EQ(tokens_spared(replica, first), 0);
  EXPECT_EQ(tokens_spared(replica, sharing(2, first, 205, 300)), 192);
}

TEST(States, ASystemPromptIsKeptOnceTwoRequestsHavePartedThere) {
  FakeReplica replica(capacity_with_state(128));
  const Request first = fake_request(1, 300, 4);
  tokens_spared(replica, first);
  EXPECT_EQ(tokens_spared(replica, sharing(2, first, 100, 200)), 0);
  EXPECT_EQ(tokens_spared(replica, sharing(3, first, 100, 150)), 96);
}

TEST(States, ARequestThatFillsThePoolRunsWithoutSnapshots) {
  const Request first = fake_request(1, 100, 4);
  EXPECT_NE(capacity_with_state(9).misfit(first), std::nullopt);
  FakeReplica replica(capacity_with_state(13));
  tokens_spared(replica, first);
  EXPECT_EQ(tokens_spared(replica, sharing(2, first, 100, 101)), 80);
  EXPECT_EQ(tokens_spared(replica, sharing(3, first, 100, 150)), 0);
}

TEST(States, RandomTrafficInASmallPoolGetsItsOwnTokens) {
  uint64_t preemptions = 0;
  uint64_t hit_tokens = 0;
  for (unsigned seed = 0; seed < 200 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    FakeReplica replica(capacity_with_state(20 + random() % 40, 1 + random() % 5, 4 + random() % 60),
                        1 + random() % 2);
    const Request common = fake_request(1000, 150, 1);
    std::vector<Request> requests;
    for (uint64_t event = 1; event < 200; ++event) {
      const unsigned kind = random() % 20;
      if (kind < 2) {
        Request request =
            fake_request(event, 1 + random() % 150, 1 + random() % 50, {kind == 0 ? "a" : "bb"});
        std::copy_n(common.submit.tokens.begin(), random() % request.length(), request.submit.tokens.begin());
        replica.add(requests.emplace_back(random() % 4 == 0 ? constrained(request, "slow") : request));
      } else if (kind < 6) {
        end_waits(replica);
      } else {
        replica.end_step();
      }
    }
    do {
      replica.run_until_idle();
    } while (end_waits(replica));
    for (const Request& request : requests)
      EXPECT_EQ(replica.outcomes[request.ticket].generated, expected_tokens(request));
    EXPECT_EQ(replica.status.kv_pages, 0);
    preemptions += replica.status.preemptions;
    hit_tokens += replica.status.prefix_hit_tokens;
  }
  EXPECT_GT(preemptions, 0U);
  EXPECT_GT(hit_tokens, 0U);
}

}  // namespace
}  // namespace lorafleet::scheduler
