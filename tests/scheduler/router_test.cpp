// Placement, failover, limits and the lifetime of content.
#include "scheduler/router/router.h"

#include <gmock/gmock.h>

#include "tests/scheduler/fake_worker.h"

namespace lorafleet::scheduler {
namespace {

using messages::Epoch;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Key;

constexpr Epoch kGateway{1};
constexpr Epoch kFirst{2};
constexpr Epoch kSecond{3};

template <class T, class Variant>
std::vector<std::pair<Epoch, T>> only(const std::vector<std::pair<Epoch, Variant>>& all) {
  std::vector<std::pair<Epoch, T>> found;
  for (const auto& [epoch, one] : all) {
    if (const T* wanted = std::get_if<T>(&one)) found.emplace_back(epoch, *wanted);
  }
  return found;
}

class RouterTest : public testing::Test {
 protected:
  RouterTest() {
    router.on_gateway_up(kGateway);
    name("a", "old");
  }

  void name(const std::string& name, const std::string& digest) {
    router.on_store_change(
        {.content = {{digest, {4, 1}}},
         .names = {.added = {{.name = name, .versions = {{.number = 1, .digest = digest}}, .active = 1}}}},
        now);
  }
  void join(Epoch replica, int pages = 64) { router.on_replica_up(replica, fake_capacity(pages), {}, now); }
  void join_merged(Epoch replica, const std::string& stack) {
    Capacity capacity = fake_capacity(64);
    capacity.replica.name = "merged";
    capacity.replica.merge = stack;
    router.on_replica_up(replica, capacity, {.state = "ready"}, now);
  }
  std::vector<std::pair<Epoch, messages::MergeAdapters>> merges() {
    return only<messages::MergeAdapters>(router.take_actions().to_batchers);
  }
  void end_merge(Epoch replica, const std::string& error = "") {
    router.on_report(replica, {.status = {.state = "ready"}, .merged = {{error}}}, now);
  }
  messages::CallReply reply() {
    return only<messages::CallReply>(router.take_actions().to_gateways).at(0).second;
  }
  void submit(const Request& request) { router.on_submit(kGateway, request.submit, now); }
  std::vector<std::pair<Epoch, Request>> placed() { return only<Request>(router.take_actions().to_batchers); }
  messages::Failure failure() {
    return only<messages::Failure>(router.take_actions().to_gateways).at(0).second;
  }

  Router router{{.vocab = kFakeVocab, .max_model_len = 1024, .max_waiting_requests = 3}};
  Time now;
};

TEST_F(RouterTest, RequestsWaitForAReplicaAndThenSpread) {
  submit(fake_request(1, 4, 4));
  EXPECT_THAT(placed(), IsEmpty());
  EXPECT_EQ(router.status().unplaced, 1);
  join(kFirst);
  join(kSecond);
  submit(fake_request(2, 4, 4));
  EXPECT_THAT(placed(), ElementsAre(Key(kFirst), Key(kSecond)));
}

TEST_F(RouterTest, ARequestGoesWhereItFitsOrGetsA400) {
  join(kFirst, 2);
  submit(fake_request(1, 100, 4));
  const messages::Failure refusal = failure();
  EXPECT_EQ(refusal.status, 400);
  EXPECT_THAT(refusal.message, HasSubstr("7 pages"));
  join(kSecond);
  submit(fake_request(1, 100, 4));
  EXPECT_THAT(placed(), ElementsAre(Key(kSecond)));
}

TEST_F(RouterTest, ALostReplicasRequestsResumeFromTheirTokensAndItsLateReportsAreDropped) {
  join(kFirst);
  join(kSecond);
  submit(fake_request(1, 4, 9));
  const Ticket ticket = placed().at(0).second.ticket;
  const Report report{.progress = {{ticket, {.position = 4, .tokens = {{7}}}}}};
  router.on_report(kFirst, report, now);
  router.on_replica_down(kFirst, now);
  const auto [replica, resumed] = placed().at(0);
  EXPECT_EQ(replica, kSecond);
  EXPECT_EQ(resumed.generated(), 1);
  EXPECT_EQ(resumed.submit.tokens.back(), 7);
  router.on_report(kFirst, report, now);
  EXPECT_THAT(router.take_actions().to_gateways, IsEmpty());
}

TEST_F(RouterTest, OnlyNewRequestsMeetTheQueueLimit) {
  for (uint64_t id = 1; id <= 4; ++id) submit(fake_request(id, 4, 4));
  EXPECT_EQ(failure().status, 429);
  Request resumed = fake_request(5, 4, 4);
  resumed.submit.resumed = true;
  submit(resumed);
  EXPECT_EQ(router.status().unplaced, 4);
}

TEST_F(RouterTest, TheQueueLimitFallsOnTheTenantWithMostWaitingAndNeverOnAJob) {
  for (uint64_t id = 1; id <= 3; ++id) submit(of_tenant(fake_request(id, 4, 4), "flood"));
  submit(of_tenant(fake_request(4, 4, 4), "light"));
  EXPECT_THAT(failure(),
              testing::FieldsAre(messages::RequestId{3}, 429, HasSubstr("--max-waiting-requests")));
  submit(of_tenant(fake_request(5, 4, 4), "flood"));
  EXPECT_EQ(failure().id, messages::RequestId{5});
  submit(of_tenant(fake_request(6, 4, 4), "light"));
  EXPECT_EQ(failure().id, messages::RequestId{6}) << "it would have as many as the other";
  Request line = of_tenant(fake_request(7, 4, 4), "flood");
  line.submit.background = true;
  submit(line);
  EXPECT_EQ(router.status().unplaced, 4);
  EXPECT_EQ(router.status().background, 1);
}

TEST_F(RouterTest, ARequestIsWithdrawnAtItsDeadline) {
  join(kFirst);
  Request request = fake_request(1, 4, 4);
  request.submit.deadline_ms = 250;
  submit(request);
  now += std::chrono::milliseconds(250);
  EXPECT_EQ(router.take_actions().next_tick, now);
  router.on_tick(now);
  const Router::Actions actions = router.take_actions();
  EXPECT_THAT(only<Withdraw>(actions.to_batchers), ElementsAre(Key(kFirst)));
  EXPECT_EQ(only<messages::Failure>(actions.to_gateways).at(0).second.status, 504);
  EXPECT_EQ(actions.next_tick, std::nullopt);
}

TEST_F(RouterTest, ADrainIsAnsweredWhenTheBatcherIsDoneAndAnEarlierStaysTokensAreDropped) {
  router.on_replica_up(kFirst, fake_capacity(64), {.state = "ready"}, now);
  submit(fake_request(1, 4, 4));
  const Ticket earlier = placed().at(0).second.ticket;
  router.on_drain(kGateway, {.replica = "missing"}, now);
  EXPECT_EQ(reply().status, 404);
  router.on_drain(kGateway, {.replica = "fake"}, now);
  EXPECT_THAT(only<messages::CallReply>(router.take_actions().to_gateways), IsEmpty());
  EXPECT_EQ(router.status().replicas.at(0).state, "draining");
  router.on_report(kFirst, {.drained = true}, now);
  EXPECT_EQ(reply().status, 200);
  EXPECT_EQ(router.status().replicas.at(0).state, "drained");

  router.on_drain(kGateway, {.replica = "fake", .undo = true}, now);
  EXPECT_THAT(placed(), ElementsAre(Key(kFirst)));
  router.on_report(kFirst, {.progress = {{earlier, {.position = 4, .tokens = {{7}}}}}}, now);
  EXPECT_THAT(router.take_actions().to_gateways, IsEmpty());

  router.on_report(kFirst, {.leaving = true}, now);
  router.on_drain(kGateway, {.replica = "fake", .undo = true}, now);
  EXPECT_EQ(reply().status, 409);
}

TEST_F(RouterTest, ATenantsNameNeitherReplacesASharedOneNorCanBeMerged) {
  const auto own = [](const std::string& name) {
    return messages::CatalogEntry{
        .name = name, .versions = {{.number = 1, .digest = "own"}}, .active = 1, .tenant = "t"};
  };
  router.on_store_change({.content = {{"own", {4, 1}}}, .names = {.added = {own("a"), own("b")}}}, now);
  join_merged(kFirst, "");
  router.on_set_merge(kGateway, {.replica = "merged", .stack = "b"}, now);
  EXPECT_EQ(reply().status, 404);
  router.on_store_change({.names = {.removed_private = {{"t", "a"}, {"t", "b"}}}}, now);
  EXPECT_THAT(router.take_expired(now + AdapterRefs::kGrace, [](const std::string&) { return true; }),
              IsEmpty());
  EXPECT_THAT(router.take_expired(now + AdapterRefs::kGrace), ElementsAre("own"));
}

TEST_F(RouterTest, ASecondSubmitOfOneIdReplacesTheFirst) {
  join(kFirst);
  submit(fake_request(1, 4, 4));
  const Ticket first = placed().at(0).second.ticket;
  router.on_gateway_up(Epoch{9});
  router.on_submit(Epoch{9}, fake_request(1, 4, 4).submit, now);
  router.on_gateway_down(kGateway, now);
  const auto withdrawn = only<Withdraw>(router.take_actions().to_batchers);
  ASSERT_EQ(withdrawn.size(), 1U);
  EXPECT_EQ(withdrawn[0].second.ticket, first);
}

TEST_F(RouterTest, ALostGatewaysRequestsAreCancelled) {
  join(kFirst);
  submit(fake_request(1, 4, 4));
  router.on_gateway_down(kGateway, now);
  EXPECT_THAT(only<Withdraw>(router.take_actions().to_batchers), ElementsAre(Key(kFirst)));
}

TEST_F(RouterTest, TokensOutsideTheVocabularyAndUnknownDigestsAreRefused) {
  Request request = fake_request(1, 4, 4);
  request.submit.tokens[2] = kFakeVocab;
  submit(request);
  EXPECT_EQ(failure().status, 400);
  submit(fake_request(2, 4, 4, {"unknown"}));
  EXPECT_EQ(failure().status, 404);
}

TEST_F(RouterTest, ReplacedContentLastsAsLongAsItsRequestsAndAGracePeriod) {
  join(kFirst);
  submit(fake_request(1, 4, 4, {"old"}));
  name("a", "new");
  now += 2 * AdapterRefs::kGrace;
  EXPECT_THAT(router.take_expired(now), IsEmpty());
  EXPECT_THAT(only<Retire>(router.take_actions().to_batchers), IsEmpty());
  router.on_cancel(kGateway, messages::RequestId{1}, now);
  EXPECT_EQ(only<Retire>(router.take_actions().to_batchers).at(0).second.digest, "old");
  EXPECT_THAT(router.take_expired(now), IsEmpty());
  EXPECT_THAT(router.take_expired(now + AdapterRefs::kGrace), ElementsAre("old"));
}

TEST_F(RouterTest, AMergedReplicaGetsOnlyItsOwnStacksRequestsAndRunsThemWithoutAdapters) {
  join_merged(kFirst, "a");
  EXPECT_EQ(merges().at(0).second.adapters, (Stack{{"old", 1}}));
  EXPECT_EQ(router.status().replicas.at(0).state, "merging");
  submit(fake_request(1, 4, 4, {"old"}));
  EXPECT_THAT(placed(), IsEmpty());
  end_merge(kFirst);
  EXPECT_THAT(placed().at(0).second.submit.adapters, IsEmpty());

  Request weaker = fake_request(2, 4, 4, {"old"});
  weaker.submit.adapters[0].strength = 0.5F;
  for (const Request& other : {weaker, fake_request(3, 4, 4)}) {
    submit(other);
    EXPECT_EQ(failure().status, 503);
  }
  join(kSecond);
  submit(weaker);
  submit(fake_request(3, 4, 4));
  EXPECT_THAT(placed(), ElementsAre(Key(kSecond), Key(kSecond)));
  router.on_replica_down(kFirst, now);
  EXPECT_EQ(placed().at(0).second.submit.adapters, (Stack{{"old", 1}}));
}

TEST_F(RouterTest, AMergedReplicaFinishesItsRequestsBeforeItTakesANewVersion) {
  join_merged(kFirst, "a");
  end_merge(kFirst);
  submit(fake_request(1, 4, 4, {"old"}));
  router.take_actions();
  name("a", "new");
  submit(fake_request(2, 4, 4, {"new"}));
  EXPECT_THAT(router.take_actions().to_batchers, IsEmpty());
  router.on_cancel(kGateway, messages::RequestId{1}, now);
  EXPECT_EQ(merges().at(0).second.adapters, (Stack{{"new", 1}}));
  end_merge(kFirst);
  EXPECT_THAT(placed(), ElementsAre(Key(kFirst)));
}

TEST_F(RouterTest, AFailedMergeIsAnsweredAndLeavesAReplicaForEveryone) {
  join_merged(kFirst, "");
  router.on_set_merge(kGateway, {.replica = "merged", .stack = "missing"}, now);
  EXPECT_EQ(reply().status, 404);
  router.on_set_merge(kGateway, {.replica = "merged", .stack = "a:2"}, now);
  EXPECT_EQ(merges().at(0).second.adapters, (Stack{{"old", 2}}));
  end_merge(kFirst, "no memory");
  EXPECT_THAT(reply().message, HasSubstr("no memory"));
  EXPECT_EQ(router.status().replicas.at(0).merge_error, "no memory");
  submit(fake_request(1, 4, 4));
  EXPECT_THAT(placed(), ElementsAre(Key(kFirst)));
}

TEST_F(RouterTest, ARequestThatOnlyMergedReplicasAreLeftForWaitsAndThenFails) {
  join_merged(kFirst, "a");
  end_merge(kFirst);
  join(kSecond);
  submit(fake_request(1, 4, 4));
  router.on_replica_down(kSecond, now);
  router.on_tick(now);
  EXPECT_EQ(router.status().unplaced, 1);
  router.on_tick(now + RequestTable::kStrandedPatience);
  EXPECT_THAT(failure().message, HasSubstr("every replica is merged"));
}

}  // namespace
}  // namespace lorafleet::scheduler
