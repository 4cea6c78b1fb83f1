// The batcher against a fake worker.
#include <gmock/gmock.h>

#include <algorithm>
#include <random>

#include "tests/scheduler/fake_replica.h"

namespace lorafleet::scheduler {
namespace {

using messages::Finish;
using testing::ElementsAre;

void expect_right_tokens(FakeReplica& replica, const std::vector<Request>& requests,
                         int long_rope_above = 0) {
  for (const Request& request : requests) {
    const Outcome& outcome = replica.outcomes[request.ticket];
    EXPECT_EQ(outcome.generated, expected_tokens(request, long_rope_above));
    EXPECT_EQ(outcome.ends, 1);
  }
  EXPECT_EQ(replica.status.kv_pages + replica.status.running + replica.status.waiting, 0);
}

void run_all(FakeReplica& replica, const std::vector<Request>& requests, int long_rope_above = 0) {
  for (const Request& request : requests) replica.add(request);
  replica.run_until_idle();
  expect_right_tokens(replica, requests, long_rope_above);
}

TEST(Batcher, RowsOfOneAdapterShareASegment) {
  FakeReplica replica(fake_capacity(64));
  run_all(replica, {fake_request(1, 3, 20, {"a"}), fake_request(2, 3, 20, {"a"}),
                    fake_request(3, 3, 20, {"b"}), fake_request(4, 3, 20), fake_request(5, 3, 20, {"a"})});
  std::vector<int> runs;
  for (const messages::Segment& segment : replica.steps.at(10).segments) runs.push_back(segment.runs);
  EXPECT_THAT(runs, ElementsAre(1, 3, 1));
  EXPECT_EQ(replica.status.adapter_loads, 2U);
  EXPECT_EQ(replica.most_in_flight, 2U);
}

TEST(Batcher, ALongPromptIsChunkedBesideDecodes) {
  FakeReplica replica(fake_capacity(64, 16));
  run_all(replica, {fake_request(1, 2, 40), fake_request(2, 200, 1)});
  const messages::Step& step = replica.steps.at(5);
  ASSERT_EQ(step.runs.size(), 2U);
  EXPECT_EQ(step.runs[0].rows, 1);
  EXPECT_EQ(step.runs[1].rows, 15);
}

TEST(Batcher, StopsAtTheSameTokenWithOneOrTwoStepsInFlight) {
  for (const int in_flight : {1, 2}) {
    Request stopped = fake_request(1, 5, 30);
    stopped.submit.sampling.stop_tokens = {expected_tokens(stopped).at(7)};
    FakeReplica replica(fake_capacity(64), in_flight);
    run_all(replica, {stopped, fake_request(2, 5, 1), fake_request(3, 5, 12)});
    EXPECT_EQ(replica.outcomes[Ticket{1}].finish, Finish::kStop);
    EXPECT_EQ(replica.outcomes[Ticket{3}].finish, Finish::kLength);
    EXPECT_EQ(replica.most_in_flight, static_cast<size_t>(in_flight));
  }
}

TEST(Batcher, ScoresEveryPromptTokenAfterTheFirst) {
  for (const int max_tokens : {0, 3}) {
    Request request = fake_request(1, 33, max_tokens);
    request.submit.score_from = 1;
    FakeReplica replica(fake_capacity(64));
    run_all(replica, {request});
    EXPECT_EQ(replica.outcomes[Ticket{1}].scored,
              std::vector(request.submit.tokens.begin() + 1, request.submit.tokens.end()));
  }
}

TEST(Batcher, PreemptsTheYoungestWhichResumesFromItsTokens) {
  FakeReplica replica(fake_capacity(8));
  run_all(replica, {fake_request(1, 10, 90), fake_request(2, 10, 90), fake_request(3, 10, 90)});
  EXPECT_GT(replica.status.preemptions, 0U);
  EXPECT_THAT(replica.finish_order, ElementsAre(Ticket{1}, Ticket{2}, Ticket{3}));
}

TEST(Batcher, LowerPriorityValuesGoFirst) {
  Request urgent = fake_request(3, 40, 5);
  urgent.submit.priority = -1;
  FakeReplica replica(fake_capacity(3));
  run_all(replica, {fake_request(1, 40, 5), fake_request(2, 40, 5), urgent});
  EXPECT_THAT(replica.finish_order, ElementsAre(Ticket{1}, Ticket{3}, Ticket{2}));
}

TEST(Batcher, AStreamOfSmallRequestsCannotStarveALargeOne) {
  FakeReplica replica(fake_capacity(8));
  replica.add(fake_request(1, 4, 8));
  replica.add(fake_request(2, 4, 4, {"aaaaaaa"}));
  for (uint64_t ticket = 3; ticket < 60; ++ticket) {
    replica.add(fake_request(ticket, 4, 8));
    replica.end_copy();
    replica.end_step();
  }
  EXPECT_EQ(replica.outcomes[Ticket{2}].ends, 1);
  EXPECT_NE(replica.finish_order.at(1), Ticket{2}) << "until it is overdue, small requests overtake it";
}

TEST(Batcher, EvictsTheAdapterThatWasUsedLongestAgo) {
  FakeReplica replica(fake_capacity(5));
  uint64_t ticket = 0;
  for (const char* digest : {"aa", "bb", "aa", "cc", "aa"})
    run_all(replica, {fake_request(++ticket, 3, 2, {digest})});
  EXPECT_EQ(replica.status.adapter_loads, 3U);
  EXPECT_EQ(replica.status.adapter_evictions, 1U);
}

TEST(Batcher, ARetiredAdapterLeavesOnceItsRequestsEnd) {
  FakeReplica replica(fake_capacity(8));
  const Request request = fake_request(1, 3, 9, {"aa"});
  replica.add(request);
  replica.retire("aa");
  replica.run_until_idle();
  expect_right_tokens(replica, {request});
  EXPECT_EQ(replica.status.free_pages, 8);
}

TEST(Batcher, AnAdapterThatCannotLoadFailsOnlyItsOwnRequests) {
  FakeReplica replica(fake_capacity(16));
  replica.worker.unloadable = {"bad"};
  replica.add(fake_request(1, 3, 9, {"bad"}));
  run_all(replica, {fake_request(2, 3, 9, {"a"})});
  EXPECT_EQ(replica.outcomes[Ticket{1}].failure, 400);
  EXPECT_EQ(replica.status.adapter_pages, 1);
}

TEST(Batcher, CancelledPagesStayTakenUntilTheirStepsEnd) {
  FakeReplica replica(fake_capacity(8));
  replica.add(fake_request(1, 20, 50));
  replica.cancel(Ticket{1});
  replica.end_step();
  EXPECT_EQ(replica.status.kv_pages, 2);
  replica.end_step();
  EXPECT_EQ(replica.status.kv_pages, 0);
  EXPECT_TRUE(replica.outcomes.empty());
}

TEST(Batcher, RedoesTheKvOfASequenceThatOutgrowsTheShortRope) {
  Capacity capacity = fake_capacity(32);
  capacity.long_rope_above = 20;
  FakeReplica replica(capacity);
  run_all(replica,
          {fake_request(1, 10, 30), fake_request(2, 20, 3), fake_request(3, 21, 3), fake_request(4, 5, 16)},
          20);
}

TEST(Batcher, AnOpenEndedRequestRunsUntilThePoolIsFull) {
  Request request = fake_request(1, 10, 1014, {"a"});
  EXPECT_TRUE(fake_capacity(4).misfit(request));
  request.submit.open_ended = true;
  EXPECT_FALSE(fake_capacity(4).misfit(request));
  FakeReplica replica(fake_capacity(4));
  replica.add(request);
  replica.run_until_idle();
  EXPECT_EQ(replica.outcomes[Ticket{1}].generated.size(), 3U * 16 + 1 - 10);
}

// Another request with the same prompt.
Request repeat_of(Request request, uint64_t ticket) {
  request.ticket = Ticket{ticket};
  return request;
}

int cached_tokens_of(FakeReplica& replica, const Request& request) {
  run_all(replica, {request});
  return replica.outcomes[request.ticket].cached_tokens;
}

TEST(Batcher, ARepeatedPromptComputesOnlyWhatFollowsItsFullPages) {
  FakeReplica replica(fake_capacity(64));
  const Request first = fake_request(1, 40, 30, {"a"});
  EXPECT_EQ(cached_tokens_of(replica, first), 0);
  const size_t steps = replica.steps.size();
  EXPECT_EQ(cached_tokens_of(replica, repeat_of(first, 2)), 32);
  EXPECT_EQ(replica.steps.at(steps).runs.at(0).position, 32);

  Request next_turn = repeat_of(first, 3);
  std::ranges::copy(expected_tokens(first), std::back_inserter(next_turn.submit.tokens));
  next_turn.submit.prompt_length = 70;
  EXPECT_EQ(cached_tokens_of(replica, next_turn), 64);

  Request whole_pages = repeat_of(first, 4);
  whole_pages.submit.tokens.resize(whole_pages.submit.prompt_length = 32);
  EXPECT_EQ(cached_tokens_of(replica, whole_pages), 16) << "its last row must go through the head";
}

TEST(Batcher, NoPrefixIsSharedAcrossAdaptersStrengthsSaltsOrEarlierTokens) {
  FakeReplica replica(fake_capacity(64));
  const Request first = fake_request(1, 40, 2, {"a"});
  std::vector<Request> others(6, first);
  others[0] = fake_request(1, 40, 2, {"b"});
  others[1] = fake_request(1, 40, 2);
  others[2].submit.adapters[0].strength = 0.5F;
  others[3].submit.cache_salt = "a";
  others[4] = others[1];
  others[4].submit.cache_salt = "a";
  others[5].submit.tokens[0] ^= 1;
  run_all(replica, {first});
  uint64_t ticket = 1;
  for (const Request& other : others) EXPECT_EQ(cached_tokens_of(replica, repeat_of(other, ++ticket)), 0);
  for (const Request& other : others) EXPECT_EQ(cached_tokens_of(replica, repeat_of(other, ++ticket)), 32);
}

TEST(Batcher, APageIsNotSharedBeforeItsStepHasEnded) {
  FakeReplica replica(fake_capacity(64));
  const Request first = fake_request(1, 40, 2);
  run_all(replica, {first, repeat_of(first, 2)});
  EXPECT_EQ(replica.status.prefix_hit_tokens, 0U);
  EXPECT_EQ(replica.status.cached_pages, 2);
  EXPECT_EQ(replica.status.free_pages, 64);
}

TEST(Batcher, AnIdlePrefixGivesWayFromItsEnd) {
  FakeReplica replica(fake_capacity(6));
  const Request first = fake_request(1, 70, 2);
  run_all(replica, {first});
  run_all(replica, {fake_request(2, 3, 2, {"aaa"})});
  EXPECT_EQ(cached_tokens_of(replica, repeat_of(first, 3)), 32);
}

TEST(Batcher, PrefetchesOnceForARequestThatWaits) {
  FakeReplica replica(fake_capacity(4));
  run_all(replica,
          {fake_request(1, 20, 9, {"aa"}), fake_request(2, 3, 9, {"bb"}), fake_request(3, 3, 9, {"aa"})});
  EXPECT_THAT(replica.prefetched, ElementsAre("bb"));
}

TEST(Batcher, ARequestWaitsForItsConstraintAndHoldsUpNoOtherHoweverLong) {
  FakeReplica replica(fake_capacity(16));
  const Request slow = constrained(fake_request(1, 4, 6), "good");
  replica.add(slow);
  replica.now += std::chrono::seconds(5);
  replica.add(fake_request(2, 4, 6));
  replica.run_until_idle();
  EXPECT_THAT(replica.finish_order, ElementsAre(Ticket{2}));
  EXPECT_EQ(replica.status.waiting, 1);
  replica.end_compilation();
  replica.run_until_idle();
  expect_right_tokens(replica, {slow});
  EXPECT_GT(replica.outcomes[Ticket{1}].queued_us, 5'000'000);
  EXPECT_EQ(replica.worker.constraints(), 0U);
}

TEST(Batcher, AConstraintOutlastsPreemptionAndIsDroppedHoweverItsRequestLeaves) {
  FakeReplica replica(fake_capacity(8));
  const std::vector<Request> sound = {constrained(fake_request(1, 10, 90), "x"),
                                      constrained(fake_request(2, 10, 90), "y")};
  for (const Request& request : sound) replica.add(request);
  replica.add(constrained(fake_request(3, 4, 4), "bad"));
  replica.add(constrained(fake_request(4, 4, 4), "cancelled"));
  replica.cancel(Ticket{4});
  while (replica.end_compilation()) {
  }
  replica.run_until_idle();
  expect_right_tokens(replica, sound);
  EXPECT_GT(replica.status.preemptions, 0U);
  EXPECT_EQ(replica.outcomes[Ticket{3}].failure, 400);
  EXPECT_EQ(replica.worker.constraints(), 0U);
}

TEST(Batcher, AWorkerHearsThatItIsDrainedOnlyAfterItsLastStep) {
  FakeReplica replica(fake_capacity(8));
  replica.add(fake_request(1, 4, 50));
  replica.cancel(Ticket{1});
  replica.take(Drain{});
  replica.end_step();
  EXPECT_EQ(replica.drained, std::nullopt);
  replica.end_step();
  EXPECT_EQ(replica.drained, true);
  replica.take(Drain{.undo = true});
  EXPECT_EQ(replica.drained, false);
}

Request random_request(std::mt19937& random, uint64_t ticket) {
  std::vector<std::string> adapters(random() % 3);
  for (std::string& digest : adapters) digest.assign(1 + random() % 3, static_cast<char>('a' + random() % 3));
  const uint64_t text = random() % 3;  // So that prompts begin alike.
  Request request = repeat_of(fake_request(text, 2 + random() % 60, random() % 50, adapters), ticket);
  request.submit.score_from = request.submit.max_tokens == 0 ? 1 : random() % 2;
  request.submit.priority = random() % 3;
  request.submit.background = random() % 4 == 0;
  if (random() % 2 == 0) request.submit.sampling.stop_tokens = {0, 1};
  return random() % 3 == 0 ? of_tenant(request, "other", 2) : request;
}

TEST(Batcher, RandomTrafficInASmallPoolEndsEveryRequestOnceWithItsOwnTokens) {
  uint64_t preemptions = 0;
  uint64_t hit_tokens = 0;
  for (unsigned seed = 0; seed < 200 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    Capacity capacity = fake_capacity(13 + random() % 12, 4 + random() % 40);
    capacity.long_rope_above = seed % 4 == 0 ? 40 : 0;
    FakeReplica replica(capacity, 1 + random() % 2);
    std::vector<Request> requests;
    for (uint64_t event = 1; event < 300; ++event) {
      const unsigned kind = random() % 20;
      if (kind < 2) {
        replica.add(requests.emplace_back(random_request(random, event)));
      } else if (kind == 2 && !requests.empty() && random() % 3 == 0) {
        const auto victim = requests.begin() + random() % requests.size();
        replica.cancel(victim->ticket);
        requests.erase(victim);
      } else if (kind == 3) {
        replica.retire(std::string(1 + random() % 3, 'a'));
      } else if (kind < 8) {
        replica.end_copy();
      } else {
        replica.end_step();
      }
    }
    replica.run_until_idle();
    expect_right_tokens(replica, requests, capacity.long_rope_above);
    for (const Request& request : requests) {
      EXPECT_EQ(std::ssize(replica.outcomes[request.ticket].scored),
                request.submit.score_from * (request.length() - 1));
    }
    preemptions += replica.status.preemptions;
    hit_tokens += replica.status.prefix_hit_tokens;
  }
  EXPECT_GT(preemptions, 100U);
  EXPECT_GT(hit_tokens, 1000U);
}

}  // namespace
}  // namespace lorafleet::scheduler
