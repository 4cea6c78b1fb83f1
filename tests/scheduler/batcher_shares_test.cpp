// How one replica divides itself between tenants, and between interactive requests and lines of jobs.
#include <gtest/gtest.h>

#include "tests/scheduler/fake_replica.h"

namespace lorafleet::scheduler {
namespace {

Request line_of_job(Request request) {
  request.submit.background = true;
  return request;
}

class Shares : public testing::Test {
 protected:
  Ticket add(Request request) {
    request.ticket = Ticket{requests.size() + 1};
    requests.push_back(request);
    replica.add(request);
    return request.ticket;
  }
  Request next(int prompt_length, int max_tokens) const {
    return fake_request(requests.size(), prompt_length, max_tokens);
  }
  void run_steps(int count) {
    for (int i = 0; i < count; ++i) replica.end_step();
  }
  int steps_to_first_token(Ticket ticket) {
    int steps = 0;
    while (!replica.outcomes.contains(ticket) && replica.end_step()) ++steps;
    return steps;
  }
  double tokens_of(const std::string& tenant) {
    double tokens = 0;
    for (const Request& request : requests) {
      const auto outcome = replica.outcomes.find(request.ticket);
      if (request.submit.tenant == tenant && outcome != replica.outcomes.end())
        tokens += request.length() + std::ssize(outcome->second.generated);
    }
    return tokens;
  }
  void TearDown() override {
    replica.run_until_idle();
    for (const Request& request : requests)
      EXPECT_EQ(replica.outcomes[request.ticket].generated, expected_tokens(request));
    EXPECT_EQ(replica.status.pinned_pages, 0);
  }

  static Capacity capacity() {
    Capacity capacity = fake_capacity(128, 256);
    capacity.replica.max_logit_rows = capacity.replica.max_slots;
    return capacity;
  }
  FakeReplica replica{capacity()};
  std::vector<Request> requests;
};

TEST_F(Shares, BackloggedTenantsGetTokensByTheirSharesWhateverTheirPrioritiesAndShapes) {
  for (int i = 0; i < 400; ++i) {
    Request urgent = of_tenant(next(90, 6), "one", 1);
    urgent.submit.priority = -100;
    add(urgent);
  }
  for (int i = 0; i < 900; ++i) add(of_tenant(next(30, 12), "three", 3));
  run_steps(700);
  EXPECT_NEAR(tokens_of("three") / tokens_of("one"), 3, 0.3);
}

TEST_F(Shares, AFewLongPromptsAtATimeGetNoMoreThanABacklogDoes) {
  for (int i = 0; i < 1000; ++i) add(of_tenant(next(60, 2), "many"));
  Ticket last = add(of_tenant(next(500, 1), "few"));
  for (int step = 0; step < 300; ++step) {
    replica.end_step();
    if (replica.outcomes.contains(last)) last = add(of_tenant(next(500, 1), "few"));
  }
  EXPECT_NEAR(tokens_of("few") / tokens_of("many"), 1, 0.15);
}

TEST(LongPrompt, ItIsReadInShortStepsBesideAnotherTenantsStream) {
  Capacity capacity = fake_capacity(512, 256);
  capacity.replica.max_model_len = 4096;
  FakeReplica replica(capacity);
  replica.add(of_tenant(fake_request(1, 8, 100), "light"));
  replica.add(of_tenant(fake_request(2, 4000, 1), "long"));
  for (int step = 0; step < 40; ++step) replica.end_step();
  for (size_t step = 10; step < replica.steps.size(); ++step) EXPECT_EQ(rows_of(replica.steps[step]), 16);
}

TEST_F(Shares, ALightTenantTakesASlotFromOneThatHoldsThemAll) {
  for (int i = 0; i < 30; ++i) add(of_tenant(next(8, 100), "flood"));
  run_steps(10);
  EXPECT_LE(steps_to_first_token(add(of_tenant(next(20, 4), "light"))), 4);
  EXPECT_EQ(replica.status.preemptions, 1U);
}

TEST_F(Shares, AFullPoolPreemptsTheTenantThatHoldsMostOfItAndNotTheYoungest) {
  for (int i = 0; i < 8; ++i) add(of_tenant(next(200, 200), "large"));
  const Ticket youngest = add(of_tenant(next(20, 200), "small"));
  run_steps(212);
  EXPECT_GT(replica.status.preemptions, 0U);
  EXPECT_EQ(replica.outcomes[youngest].ends, 1);
}

TEST_F(Shares, ATenantThatAskedForLittleHasSavedUpNothing) {
  add(of_tenant(next(8, 600), "quiet"));
  for (int i = 0; i < 1200; ++i) add(of_tenant(next(40, 8), "busy"));
  run_steps(500);
  for (int i = 0; i < 300; ++i) add(of_tenant(next(40, 8), "quiet"));
  const double quiet = tokens_of("quiet");
  const double busy = tokens_of("busy");
  run_steps(200);
  EXPECT_NEAR((tokens_of("quiet") - quiet) / (tokens_of("busy") - busy), 1, 0.25);
}

TEST_F(Shares, AJobFillsAnIdleReplicaAndGivesWayAtOnce) {
  for (int i = 0; i < 40; ++i) add(line_of_job(next(100, 50)));
  run_steps(12);
  EXPECT_EQ(replica.status.running, 12);
  EXPECT_EQ(rows_of(replica.steps.at(3)), 256);
  EXPECT_LE(steps_to_first_token(add(next(300, 40))), 5);
  EXPECT_GT(replica.status.preemptions, 0U);
  const size_t first = replica.steps.size();
  run_steps(30);
  for (size_t step = first; step < replica.steps.size(); ++step) EXPECT_LE(rows_of(replica.steps[step]), 9);
}

TEST_F(Shares, NoPrefixIsSharedAcrossTenants) {
  const auto cached_tokens_of = [&](const std::string& tenant, const std::string& salt) {
    Request request = fake_request(1, 40, 2);
    request.submit.tenant = tenant;
    request.submit.cache_salt = salt;
    const Ticket ticket = add(request);
    replica.run_until_idle();
    return replica.outcomes[ticket].cached_tokens;
  };
  EXPECT_EQ(cached_tokens_of("a", ""), 0);
  EXPECT_EQ(cached_tokens_of("b", ""), 0);
  EXPECT_EQ(cached_tokens_of("", "a"), 0);
  EXPECT_EQ(cached_tokens_of("a", ""), 32);
}

}  // namespace
}  // namespace lorafleet::scheduler
