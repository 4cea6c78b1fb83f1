#include <gtest/gtest.h>

#include <numeric>
#include <random>

#include "scheduler/batcher/guesser.h"
#include "tests/scheduler/fake_replica.h"

namespace lorafleet::scheduler {
namespace {

std::vector<model::Token> guessed(const std::vector<model::Token>& tokens, int count) {
  std::vector<model::Token> result;
  for (const Guess& guess : Guesser().guess(tokens, std::ssize(tokens), count)) result.push_back(guess.token);
  return result;
}

TEST(Guesser, GoesOnFromTheLongestRepeat) {
  EXPECT_EQ(guessed({1, 2, 3, 4, 5, 9, 2, 3, 7, 8, 1, 2, 3}, 3), (std::vector{4, 5, 9}));
  EXPECT_EQ(guessed({5, 6, 7, 5, 6}, 7), (std::vector{7, 5, 6, 7, 5, 6, 7}));
  EXPECT_TRUE(guessed({1, 2, 3, 4, 2}, 3).empty());
  EXPECT_TRUE(guessed({1}, 3).empty());
}

TEST(Guesser, LosesConfidenceInFreeTextAndRegainsItInAQuotation) {
  std::vector<model::Token> tokens(100);
  std::iota(tokens.begin(), tokens.end(), 0);
  Guesser guesser;
  const auto chance_after = [&](std::initializer_list<model::Token> more) {
    tokens.insert(tokens.end(), more);
    return guesser.guess(tokens, 100, 1).at(0).chance;
  };
  const double at_first = chance_after({1, 2});
  for (int pair = 10; pair < 50; pair += 4) chance_after({1000 + pair, pair, pair + 1});
  EXPECT_LT(chance_after({2000, 60, 61}), at_first / 2);
  EXPECT_GT(chance_after({62, 63, 64, 65, 66, 67, 68, 69}), 0.8);
}

Capacity speculating(int pages, int max_rows = 64) {
  Capacity capacity = fake_capacity(pages, max_rows);
  capacity.replica.cheap_rows = 8;
  return capacity;
}

void run_to_the_end(FakeReplica& replica) {
  do {
    replica.run_until_idle();
  } while (replica.end_compilation() || replica.end_mask());
}

TEST(Speculation, ForcedTokensSaveSteps) {
  FakeReplica replica(speculating(32));
  const Request request = constrained(fake_request(1, 10, 100), "forcing");
  replica.add(request);
  run_to_the_end(replica);
  EXPECT_EQ(replica.outcomes[request.ticket].generated, expected_tokens(request));
  EXPECT_EQ(replica.status.steps + replica.status.accepted_tokens, 100U);
  EXPECT_LT(replica.status.steps, 40U);
  EXPECT_GT(replica.status.draft_tokens, replica.status.accepted_tokens);
}

TEST(Speculation, ALoopIsDraftedFromTheReply) {
  Capacity capacity = speculating(64);
  capacity.windows = {1};  // Each token follows from the one before alone.
  FakeReplica replica(capacity);
  const Request request = fake_request(1, 3, 400);
  replica.add(request);
  replica.run_until_idle();
  EXPECT_EQ(replica.outcomes[request.ticket].generated, expected_tokens(request, 0, capacity.windows));
  EXPECT_LT(replica.status.steps, 120U);
}

TEST(Speculation, AFullBatchGetsNoDrafts) {
  Capacity capacity = speculating(64);
  capacity.replica.cheap_rows = 1;
  FakeReplica replica(capacity);
  for (int ticket = 1; ticket <= 6; ++ticket)
    replica.add(constrained(fake_request(ticket, 4, 30), "forcing"));
  while (replica.end_compilation()) {
  }
  while (replica.finish_order.empty()) {
    EXPECT_EQ(replica.status.draft_tokens, 0U);
    ASSERT_TRUE(replica.end_step());
  }
}

TEST(Speculation, RandomTrafficGetsItsOwnTokensWithWindowsStatesAndLateMasks) {
  std::array<uint64_t, 2> accepted = {};  // Without a state, and with one.
  for (unsigned seed = 0; seed < 600 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    Capacity capacity = speculating(30 + random() % 40, 4 + random() % 40);
    capacity.replica.max_logit_rows = 4 + random() % 20;
    // No model has both a state and windows.
    if (seed % 2 == 0) capacity.windows = std::vector<std::vector<int>>{{0}, {2}, {0, 20}}[seed % 3];
    capacity.long_rope_above = seed % 5 == 0 ? 40 : 0;
    capacity.state_pages = seed % 2 * 3;
    FakeReplica replica(capacity, 1 + random() % 2);
    std::vector<Request> requests;
    for (uint64_t event = 1; event < 300; ++event) {
      const unsigned kind = random() % 60;
      if (kind < 2) {
        Request request = fake_request(random() % 3, 1 + random() % 70, 1 + random() % 80, {"a"});
        request.ticket = Ticket{event};
        if (random() % 3 == 0) request.submit.sampling.stop_tokens = {0};
        const char* text = std::array{"", "forcing", "forcing", "slow"}[random() % 4];
        replica.add(requests.emplace_back(*text == 0 ? request : constrained(request, text)));
      } else if (kind == 2 && !requests.empty() && random() % 3 == 0) {
        replica.cancel(requests.back().ticket);
        requests.pop_back();
      } else if (kind > 20 || !(replica.end_copy() || replica.end_compilation() || replica.end_mask())) {
        replica.end_step();
      }
    }
    run_to_the_end(replica);
    for (const Request& request : requests) {
      EXPECT_EQ(replica.outcomes[request.ticket].generated,
                expected_tokens(request, capacity.long_rope_above, capacity.windows));
    }
    EXPECT_EQ(replica.status.kv_pages, 0);
    accepted[seed % 2] += replica.status.accepted_tokens;
  }
  EXPECT_GT(std::min(accepted[0], accepted[1]), 5000U);
}

}  // namespace
}  // namespace lorafleet::scheduler
