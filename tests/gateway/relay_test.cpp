// The relay against a scripted scheduler and clock: resuming, cancelling and giving up.
#include "gateway/link/relay.h"

#include <gmock/gmock.h>

#include "gateway/link/usage_reporter.h"
#include "http/outbox.h"

namespace lorafleet::gateway {
namespace {

using namespace messages;
using namespace std::chrono_literals;
using testing::AllOf;
using testing::ElementsAre;
using testing::EndsWith;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::SizeIs;
using testing::StartsWith;

struct Client {
  std::shared_ptr<http::Outbox> outbox = std::make_shared<http::Outbox>(1 << 20, [](http::Outbox::State) {});
  std::shared_ptr<Generation> generation;

  std::string read() const { return outbox->take().bytes; }
};

class RelayTest : public testing::Test {
 protected:
  Client request(const std::string& body, Origin origin = {}) {
    Client client;
    const Field fields = Field::parse_object(body, 8);
    client.generation = std::make_shared<Generation>(
        read_request(Api::kCompletions, fields, *model), model,
        relay.resolve(read_model_choice(fields, "base")),
        std::make_shared<http::Exchange>(client.outbox, http::Framing{}), metrics, now, std::move(origin));
    relay.start(client.generation, now);
    return client;
  }

  void connect(const std::string& digest = "old") {
    epoch = Epoch{static_cast<uint64_t>(epoch) + 1};
    relay.link_up(epoch);
    relay.receive(CatalogChange{.whole = true, .added = {{"a", {{1, digest}}, 1}}}, now);
    relay.receive(ClusterStatus{.replicas = {{.state = "ready"}}}, now);
  }

  void reconnect(const std::string& digest = "old") {
    relay.link_down(now);
    connect(digest);
  }

  // A token's log-probability is minus its id.
  void deliver(RequestId id, int position, const std::vector<model::Token>& tokens,
               Finish finish = Finish::kNone) {
    Progress progress{id, position, {}, finish};
    for (const model::Token token : tokens) progress.tokens.push_back({token, -static_cast<float>(token)});
    relay.receive(Tokens{{progress}}, now);
  }

  // Those since the last call, which must all be of this kind.
  template <typename Kind>
  std::vector<Kind> take_sent() {
    std::vector<Kind> taken;
    for (const Message& message : std::exchange(sent, {})) taken.push_back(std::get<Kind>(message));
    return taken;
  }

  void pass(std::chrono::seconds time) { relay.tick(now += time); }

  const std::shared_ptr<const ServedModel> model = std::make_shared<const ServedModel>(
      ServedModel{.name = "base", .vocab = 100, .context_length = 64, .end_tokens = {2}});
  Metrics metrics;
  Time now;
  Epoch epoch{};
  std::vector<Message> sent;
  Relay relay{{.base_name = "base",
               .patience = 10s,
               .max_parked = 3,
               .send =
                   [this](Epoch in, Message message) {
                     EXPECT_EQ(in, epoch);
                     sent.push_back(std::move(message));
                   }},
              metrics};
};

TEST_F(RelayTest, SubmitsEachChoiceOfEachPrompt) {
  connect();
  request(
      R"({"model": "a", "prompt": [[5], [6, 7]], "n": 2, "seed": -1, "priority": 3, "stop_token_ids": [9]})");
  const auto submits = take_sent<Submit>();
  ASSERT_THAT(submits, SizeIs(4));
  EXPECT_EQ(submits[3], (Submit{.id = submits[3].id,
                                .tokens = {6, 7},
                                .prompt_length = 2,
                                .max_tokens = 16,
                                .priority = 3,
                                .open_ended = true,
                                .adapters = {{"old", 1}},
                                .sampling = {.seed = UINT64_MAX, .choice = 1, .stop_tokens = {2, 9}},
                                .first_of_request = submits[0].id,
                                .first_of_prompt = submits[2].id}));
  EXPECT_EQ(submits[2].sampling.choice, 0U);
  EXPECT_NE(submits[2].id, submits[3].id);
}

TEST_F(RelayTest, ResumesFromTheTokensItHoldsWithTheSameSeedAndDigest) {
  connect();
  const Client client =
      request(R"({"model": "a", "prompt": [5, 6, 7, 8], "max_tokens": 3, "echo": true, "logprobs": 0})");
  Submit expected = take_sent<Submit>().at(0);
  EXPECT_EQ(expected.score_from, 1);

  deliver(expected.id, 1, {6});
  reconnect("new");
  expected.resumed = true;
  expected.score_from = 2;
  EXPECT_THAT(take_sent<Submit>(), ElementsAre(expected));

  deliver(expected.id, 2, {7, 8, 20});
  reconnect("new");
  expected.score_from = 0;
  expected.tokens.push_back(20);
  EXPECT_THAT(take_sent<Submit>(), ElementsAre(expected));

  deliver(expected.id, 5, {21, 22}, Finish::kLength);
  EXPECT_THAT(client.read(), HasSubstr(R"("token_logprobs":[null,-6.0,-7.0,-8.0,-20.0,-21.0,-22.0])"));
  reconnect();
  EXPECT_THAT(sent, IsEmpty());
}

TEST_F(RelayTest, OneTenantsBacklogOfTokensHoldsUpNoOtherTenant) {
  connect();
  constexpr int kChoices = 128;
  const Client costly = request(R"({"prompt": [5], "n": 128, "max_tokens": 1, "logprobs": 20})",
                                {.caller = {.tenant = "acme"}});
  const Client plain = request(R"({"prompt": [5], "max_tokens": 1})", {.caller = {.tenant = "bolt"}});
  Tokens tokens;
  for (const Submit& submit : take_sent<Submit>())
    tokens.requests.push_back({submit.id, 1, {{7, -1, std::vector<model::TokenValue>(20)}}, Finish::kLength});
  ASSERT_EQ(tokens.requests.size(), kChoices + 1);
  relay.receive(tokens, now);
  EXPECT_THAT(plain.read(), StartsWith("HTTP/1.1 200"));
  EXPECT_THAT(costly.read(), IsEmpty());
  while (relay.has_backlog()) relay.work_off_backlog(now);
  EXPECT_THAT(costly.read(), StartsWith("HTTP/1.1 200"));
}

TEST_F(RelayTest, AResumedRequestKeepsItsTermsAndDeadlineAndItsPermit) {
  connect();
  const Origin origin{.caller = {"acme", Role::kUser, 2, {.requests_per_minute = 1, .best_priority = 5}},
                      .trace = "order-17",
                      .deadline = now + 5s};
  const Client client = request(R"({"prompt": [5]})", origin);
  AskPermit permit = take_sent<AskPermit>().at(0);
  relay.receive(PermitReply{permit.id}, now);
  Submit expected = take_sent<Submit>().at(0);
  EXPECT_EQ(
      std::tie(expected.tenant, expected.share, expected.priority, expected.trace, expected.deadline_ms),
      std::tuple("acme", 2, 5, "order-17", 5000));
  const Client refused = request(R"({"prompt": [5]})", origin);
  relay.receive(PermitReply{take_sent<AskPermit>().at(0).id, "too many", 60'000}, now);
  EXPECT_THAT(refused.read(), AllOf(StartsWith("HTTP/1.1 429"), HasSubstr("Retry-After: 60")));

  pass(3s);
  reconnect();
  permit.resumed = expected.resumed = true;
  expected.deadline_ms = 2000;
  EXPECT_THAT(std::exchange(sent, {}), ElementsAre(Message(permit), Message(expected)));
  pass(2s);
  EXPECT_THAT(client.read(), StartsWith("HTTP/1.1 504"));
  EXPECT_THAT(sent,
              ElementsAre(Message(Cancel{expected.id}), Message(ReturnPermit{permit.id, -permit.tokens})));
}

TEST_F(RelayTest, ADeadlineEndsTheWaitForASchedulerAndAsksForNoPermit) {
  const Origin origin{.caller = {"acme", Role::kUser, 1, {.tokens_per_minute = 2, .concurrent_requests = 1}},
                      .deadline = now + 1s};
  const Client client = request(R"({"prompt": [5, 6, 7, 8]})", origin);
  pass(1s);
  EXPECT_THAT(client.read(), StartsWith("HTTP/1.1 504"));
  EXPECT_EQ(relay.parked_choices(), 0);
  EXPECT_THAT(relay.accounts().meter().report().requests, IsEmpty());
  connect();
  EXPECT_THAT(sent, IsEmpty());
}

TEST_F(RelayTest, UsageIsReportedInFullUntilItIsStoredAndThenSettled) {
  Reporter reporter(relay);
  CallId call{};
  const auto next_report = [&] {
    reporter.poll(now += 1s);
    const ServiceCall sent_call = take_sent<ServiceCall>().at(0);
    call = sent_call.call;
    return std::get<UsageReport>(messages::decode<messages::UsageCall>(sent_call.body));
  };
  connect();
  request(R"({"model": "a", "prompt": [5, 6], "max_tokens": 3})", {.caller = {"acme"}});
  const RequestId id = take_sent<Submit>().at(0).id;
  deliver(id, 2, {10});
  const RequestUsage early = next_report().requests.at(0);
  EXPECT_EQ(early.row, (UsageRow{{early.row.key.hour_s, "acme", "a", "a@1"}, {1, 2, 0, 1}}));

  reconnect();
  sent.clear();
  deliver(id, 2, {10, 11, 12, 13}, Finish::kLength);
  const UsageReport last{.requests = {{early.id, {early.row.key, {1, 2, 0, 3}}}}};
  EXPECT_EQ(next_report(), last);
  relay.receive(CallReply{call, 503}, now);
  EXPECT_EQ(next_report(), last);
  relay.receive(CallReply{call, 200}, now);
  EXPECT_EQ(next_report(), UsageReport{.settled = {early.id}});
  relay.receive(CallReply{call, 200}, now);
  reporter.poll(now += 1s);
  EXPECT_THAT(sent, IsEmpty());
}

TEST_F(RelayTest, AJobsLineHasOneUsageIdHoweverOftenItRuns) {
  connect();
  Meter& meter = relay.accounts().meter();
  const auto run = [&](const std::string& trace) {
    request(R"({"prompt": [5], "max_tokens": 1})", {.caller = {"acme"}, .trace = trace, .background = true});
    deliver(take_sent<Submit>().at(0).id, 1, {10}, Finish::kLength);
    const UsageReport report = meter.report();
    meter.on_stored(report);
    return report.requests.at(0).id;
  };
  const uint64_t id = run("batch-1");
  EXPECT_EQ(run("batch-1"), id);
  EXPECT_NE(run("batch-2"), id);
  EXPECT_EQ(meter.report(), UsageReport{});
}

TEST_F(RelayTest, DropsRepeatedPositions) {
  connect();
  const Client client = request(R"({"prompt": [5], "return_token_ids": true})");
  const RequestId id = take_sent<Submit>().at(0).id;
  deliver(id, 1, {10, 11});
  deliver(id, 1, {10});
  deliver(id, 2, {11, 12, 2}, Finish::kStop);
  EXPECT_THAT(client.read(),
              AllOf(HasSubstr(R"("token_ids":[10,11,12,2])"), HasSubstr(R"("completion_tokens":4)")));
  EXPECT_THAT(sent, IsEmpty());
}

TEST_F(RelayTest, FailsARequestWhosePositionsHaveAGap) {
  connect();
  const Client client = request(R"({"prompt": [5]})");
  const RequestId id = take_sent<Submit>().at(0).id;
  deliver(id, 2, {11});
  EXPECT_THAT(client.read(), StartsWith("HTTP/1.1 500"));
  EXPECT_THAT(take_sent<Cancel>(), ElementsAre(Cancel{id}));
}

TEST_F(RelayTest, AFailureBeforeTheFirstTokenKeepsItsStatusAndCancelsTheOtherChoices) {
  connect();
  const Client client = request(R"({"prompt": [5, 6], "n": 2, "stream": true, "echo": true, "logprobs": 0})");
  const auto submits = take_sent<Submit>();
  deliver(submits.at(0).id, 1, {6});
  relay.receive(Failure{submits.at(1).id, 429, "too many"}, now);
  EXPECT_THAT(client.read(),
              AllOf(StartsWith("HTTP/1.1 429"), HasSubstr("Retry-After"), HasSubstr("too many")));
  EXPECT_THAT(take_sent<Cancel>(), ElementsAre(Cancel{submits[0].id}));
}

TEST_F(RelayTest, AFailureInAStreamIsAnEventAndThenDone) {
  connect();
  const Client client = request(R"({"prompt": [5], "stream": true})");
  const RequestId id = take_sent<Submit>().at(0).id;
  deliver(id, 1, {10});
  EXPECT_THAT(client.read(), StartsWith("HTTP/1.1 200"));
  relay.receive(Failure{id, 400, "overflow"}, now);
  EXPECT_THAT(client.read(), AllOf(StartsWith(R"(data: {"error":{"message":"overflow")"),
                                   EndsWith("400}}\n\ndata: [DONE]\n\n")));
}

TEST_F(RelayTest, AnAbandonedRequestIsCancelledAndNeverSubmittedLater) {
  relay.abandon(*request(R"({"prompt": [5]})").generation);
  EXPECT_EQ(relay.parked_choices(), 0);
  connect();
  EXPECT_THAT(sent, IsEmpty());
  const Client client = request(R"({"prompt": [5]})");
  const RequestId id = take_sent<Submit>().at(0).id;
  relay.abandon(*client.generation);
  EXPECT_THAT(take_sent<Cancel>(), ElementsAre(Cancel{id}));
  reconnect();
  EXPECT_THAT(sent, IsEmpty());
}

TEST_F(RelayTest, RequestsWaitForASchedulerWithinLimits) {
  const Client early = request(R"({"prompt": [5]})");
  pass(6s);
  const Client late = request(R"({"prompt": [6], "n": 2})");
  EXPECT_THAT(request(R"({"prompt": [7]})").read(), StartsWith("HTTP/1.1 429"));
  pass(6s);
  EXPECT_THAT(early.read(),
              AllOf(StartsWith("HTTP/1.1 503"), HasSubstr("Retry-After"), HasSubstr("no scheduler")));
  connect();
  EXPECT_EQ(late.read(), "");
  EXPECT_THAT(take_sent<Submit>(), SizeIs(2));
}

TEST_F(RelayTest, RequestsThatNeedACatalogWaitWithinTheSameLimits) {
  std::vector<int> statuses;
  const auto wait = [&] {
    const Client client;
    relay.await_link([&] { statuses.push_back(200); },
                     [&](const ApiError& error) { statuses.push_back(error.status()); },
                     std::make_shared<http::Exchange>(client.outbox, http::Framing{}), now);
    return client.outbox;
  };
  wait();
  pass(6s);
  wait()->detach();
  wait();
  wait();
  EXPECT_EQ(relay.parked_choices(), 3);
  pass(1s);
  EXPECT_THAT(statuses, ElementsAre(429, kClientClosed));
  pass(5s);
  connect();
  EXPECT_THAT(statuses, ElementsAre(429, kClientClosed, 503, 200));
  EXPECT_EQ(relay.parked_choices(), 0);
}

TEST_F(RelayTest, PatienceRunsOnlyWhileNoReplicaIsReady) {
  connect();
  const Client client = request(R"({"prompt": [5]})");
  const RequestId id = take_sent<Submit>().at(0).id;
  pass(100s);
  relay.receive(ClusterStatus{}, now);
  pass(9s);
  EXPECT_EQ(client.read(), "");
  pass(1s);
  EXPECT_THAT(client.read(), AllOf(StartsWith("HTTP/1.1 503"), HasSubstr("no replica")));
  EXPECT_THAT(take_sent<Cancel>(), ElementsAre(Cancel{id}));
}

TEST_F(RelayTest, CallsAreAnsweredEvenIfTheSchedulerIsNot) {
  std::vector<int> statuses;
  const auto note = [&](const CallReply& reply) { statuses.push_back(reply.status); };
  relay.call(RemoveAdapter{.name = "a"}, note, now);
  connect();
  relay.receive(CallReply{take_sent<RemoveAdapter>().at(0).call, 200}, now);
  relay.call(AddAdapter{.name = "b"}, note, now);
  bool refreshed = false;
  relay.refresh_status([&] { refreshed = true; }, now);
  EXPECT_FALSE(refreshed);
  pass(5s);
  EXPECT_TRUE(refreshed);
  relay.link_down(now);
  EXPECT_THAT(statuses, ElementsAre(200, 503));
  EXPECT_EQ(relay.ready_replicas(), 0);
}

}  // namespace
}  // namespace lorafleet::gateway
