// A seed picks the cluster, the requests, the faults and every delay.
#include "tests/simulation/random_run.h"

#include <fmt/format.h>
#include <gtest/gtest.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "tests/simulation/cluster.h"

namespace lorafleet::simulation {
namespace {

using namespace std::chrono_literals;
using namespace scheduler;

constexpr int kEvents = 80;
constexpr int kMostWaiting = 12;

// How often each thing happened, so that the test can tell that it tests something.
using Tally = std::map<std::string, int64_t>;

bool has_adapter(const Request& request, const char* digest) {
  return std::ranges::count(request.submit.adapters, digest, &messages::AdapterChoice::digest) > 0;
}

bool is_poison(const Request& request) {
  return has_adapter(request, kStepPoison) || has_adapter(request, kDecodePoison) ||
         has_adapter(request, kLoadPoison) || request.submit.trace == kPoison ||
         request.submit.constraint.text == kPoison;
}

class RandomRun {
 public:
  RandomRun(uint64_t seed, Tally& tally)
      : cluster_({.seed = seed,
                  .digests = {"a", "bb", "c", "dd", kStepPoison, kDecodePoison, kLoadPoison},
                  .gateways = 1 + static_cast<int>(seed % 2),
                  .max_waiting_requests = seed % 5 == 0 ? kMostWaiting : 10000}),
        world_(cluster_.world),
        tally_(tally),
        crowded_(seed % 5 == 0),
        poisoned_(world_.one_in(4)) {}

  // Returns a hash of all that happened.
  uint64_t run() {
    Weather& weather = cluster_.scheduler.hub.weather;
    weather = {
        .jitter = world_.up_to(2ms), .mishap_one_in = world_.one_in(2) ? 300 : 0, .link_timeout = 500ms};
    for (int i = world_.between(1, 3); i > 0; --i) join();
    for (int event = 0; event < kEvents; ++event) {
      world_.one_in(8) ? disturb() : submit();
      world_.run_for(world_.one_in(2) ? 0ms : world_.up_to(80ms));
    }
    weather.mishap_one_in = 0;
    // However the drains went, one replica that can run anything is there in the end.
    cluster_.join({.limits = fake_capacity(24).replica});
    EXPECT_TRUE(cluster_.finish()) << "a stream never ends";
    audit();
    return world_.history();
  }

 private:
  void note(const std::string& what) {
    spdlog::debug("at {} ms: {}", world_.now().time_since_epoch() / 1ms, what);
    ++tally_[what];
  }

  void join() {
    WorkerSetup setup{.limits = fake_capacity(0, world_.between(8, 48)).replica};
    setup.limits.cheap_rows = 8;
    setup.limits.pages = world_.between(12, 30);
    setup.limits.max_slots = world_.between(2, 12);
    setup.restart_time = world_.up_to(1s);
    cluster_.join(std::move(setup));
  }

  void submit() {
    std::vector<std::string> adapters(world_.between(0, 4) / 2);
    for (std::string& digest : adapters) digest = std::array{"a", "bb", "c", "dd"}[world_.between(0, 3)];
    const int poison = poisoned_ && world_.one_in(30) ? world_.between(1, 5) : 0;
    if (poison > 0) adapters.clear();
    if (poison > 2) adapters = {std::array{kStepPoison, kDecodePoison, kLoadPoison}[poison - 3]};
    const int text = poison > 0 ? 9 : world_.between(0, 2);  // So that prompts begin alike.
    const int prompt_length = world_.between(2, 60);
    const int tenant = world_.between(0, 2);
    Request request = of_tenant(fake_request(text, prompt_length, world_.between(1, 30), adapters),
                                std::to_string(tenant), static_cast<float>(1 + tenant));
    if (world_.one_in(8))
      request =
          constrained(std::move(request), std::array{"bad", "good", "slow", "slow"}[world_.between(0, 3)]);
    if (poison == 1) request.submit.trace = kPoison;
    if (poison == 2) request = constrained(std::move(request), kPoison);
    if (world_.one_in(3)) request.submit.sampling.stop_tokens = {0};
    if (world_.one_in(20)) request.submit.deadline_ms = world_.between(1, 400);
    request.submit.priority = world_.between(0, 2);
    request.submit.background = world_.one_in(5);
    Width width;
    if (poison == 0 && world_.one_in(12)) {
      width = {.prompts = world_.between(1, 3), .n = world_.between(2, 6)};
      ++tally_[request.submit.background ? "wide lines of jobs" : "wide requests"];
    }
    cluster_.submit(std::move(request), width);
  }

  void disturb() {
    WorkerNode& worker = cluster_.workers[world_.between(0, std::ssize(cluster_.workers) - 1)];
    GatewayNode& gateway = cluster_.gateways[world_.between(0, std::ssize(cluster_.gateways) - 1)];
    SchedulerNode& scheduler = cluster_.scheduler;
    const Duration time = world_.up_to(1s);
    const std::vector<std::pair<const char*, Task>> faults = {
        {"a worker is killed", [&] { worker.kill(); }},
        {"a worker freezes", [&] { worker.process.freeze(time); }},
        {"a worker is cut off", [&] { worker.dialer.cut_off(time); }},
        {"a worker is told to stop", [&] { worker.terminate(); }},
        {"a worker joins", [&] { join(); }},
        {"a replica is drained, and put back",
         [&] {
           scheduler.drain(worker.setup.limits.name, false);
           world_.at(world_.now() + time / 4,
                     [&, name = worker.setup.limits.name] { cluster_.scheduler.drain(name, true); });
         }},
        {"the scheduler is killed",
         [&] {
           if (!scheduler.alive()) return;
           scheduler.kill();
           world_.at(world_.now() + time / 4, [this] { cluster_.scheduler.start(); });
         }},
        {"the scheduler freezes", [&] { scheduler.process.freeze(time); }},
        {"a gateway freezes", [&] { gateway.process.freeze(time); }},
        {"a gateway is cut off", [&] { gateway.dialer.cut_off(time); }},
        {"a client leaves",
         [&] {
           if (!cluster_.streams.empty()) cluster_.cancel(cluster_.streams.size() - 1);
         }},
    };
    const auto& [what, fault] = faults[world_.between(0, std::ssize(faults) - 1)];
    note(what);
    fault();
  }

  bool may_fail_so(const Stream& stream) const {
    const messages::Submit& submit = stream.request.submit;
    if (is_poison(stream.request) && stream.failure == kStatusInQuarantine) return true;
    if (stream.failure == 400) return submit.constraint.text == "bad";
    if (stream.failure == 429)
      return crowded_ && !submit.background && (stream.width.choices() > 1 || stream.choices[0].empty());
    return stream.failure == 504 && submit.deadline_ms > 0;
  }

  void audit() {
    for (const Stream& stream : cluster_.streams) {
      ++tally_[stream.cancelled
                   ? "streams cancelled"
                   : fmt::format("streams ended with {}", stream.failure > 0 ? stream.failure : 200)];
      if (!stream.cancelled && stream.failure == 0) {
        expect_whole(stream);
        continue;
      }
      SCOPED_TRACE("request " + stream.request.submit.trace);
      for (int choice = 0; choice < stream.width.choices(); ++choice) {
        std::vector<model::Token> expected = expected_tokens(stream.request_of(choice));
        expected.resize(std::min(expected.size(), stream.choices[choice].size()));
        EXPECT_EQ(stream.choices[choice], expected);
      }
      EXPECT_TRUE(stream.ends == 1 || (stream.ends == 0 && stream.cancelled));
      EXPECT_TRUE(stream.failure == 0 || may_fail_so(stream)) << "it failed with " << stream.failure;
    }
    const messages::ClusterStatus status = cluster_.scheduler.status();
    EXPECT_EQ(
        status.unplaced + status.background + status.running_digests.size() + status.waiting_digests.size(),
        0U);
    for (const messages::ReplicaStatus& replica : status.replicas) {
      EXPECT_EQ(replica.running + replica.waiting + replica.kv_pages + replica.pinned_pages, 0);
      const FakeWorker* device = cluster_.workers.at(std::stoi(replica.id)).device();
      ASSERT_NE(device, nullptr);
      EXPECT_EQ(replica.free_pages + device->adapter_pages(), replica.total_pages);
      EXPECT_EQ(device->constraints(), 0U);
      tally_["preemptions"] += replica.preemptions;
      tally_["prefix hits"] += replica.prefix_hit_tokens;
      tally_["accepted drafts"] += replica.accepted_tokens;
    }
    for (const GatewayNode& gateway : cluster_.gateways) tally_["full windows"] += gateway.full_windows;
    const Mishaps& mishaps = cluster_.scheduler.hub.mishaps;
    tally_["frames lost"] += mishaps.lost;
    tally_["frames late"] += mishaps.late;
    tally_["frames repeated"] += mishaps.repeated;
    tally_["failovers"] += status.failovers;
    tally_["quarantines"] += std::ssize(status.quarantined);
    tally_["workers poisoned"] += cluster_.poisonings();
  }

  Cluster cluster_;
  World& world_;
  Tally& tally_;
  bool crowded_;
  bool poisoned_;
};

// A broken invariant stops the process, and the seed must be told even then.
std::array<char, 80> replay_hint;

void tell_replay_hint(int /*signal*/) {
  std::ignore = write(STDERR_FILENO, replay_hint.data(), strlen(replay_hint.data()));
}

class SeedsTest : public testing::Test {
 public:
  explicit SeedsTest(Seeds seeds) : seeds_(seeds) {}

  void TestBody() override {
    Tally tally;
    std::ignore = std::signal(SIGABRT, tell_replay_hint);
    for (uint64_t seed = seeds_.first; seed < seeds_.first + seeds_.count && !HasFailure(); ++seed) {
      *fmt::format_to(replay_hint.data(), "replay with: simulation_tests --seed {}\n", seed) = '\0';
      SCOPED_TRACE(replay_hint.data());
      EXPECT_NO_THROW(RandomRun(seed, tally).run());
    }
    std::ignore = std::signal(SIGABRT, SIG_DFL);
    for (const auto& [what, count] : tally) fmt::print("{:>9} {}\n", count, what);
    if (seeds_.count < Seeds{}.count || HasFailure()) return;
    EXPECT_GT(tally["streams ended with 200"], 50000);
    for (const char* what : {"streams ended with 400", "streams ended with 429", "streams ended with 503",
                             "streams ended with 504", "streams cancelled", "frames lost", "frames late",
                             "frames repeated", "failovers", "quarantines", "preemptions", "prefix hits",
                             "wide requests", "wide lines of jobs", "full windows"}) {
      EXPECT_GT(tally[what], 100) << what;
    }
  }

 private:
  Seeds seeds_;
};

TEST(Replay, ASeedDecidesEveryEvent) {
  Tally tally;
  for (uint64_t seed = 0; seed < 20; ++seed) {
    const uint64_t history = RandomRun(seed, tally).run();
    EXPECT_EQ(RandomRun(seed, tally).run(), history) << "seed " << seed;
  }
}

}  // namespace

void register_seeds_test(Seeds seeds) {
  testing::RegisterTest("Seeds", "EveryRequestEndsOnceWithItsOwnTokensAndPagesAddUp", nullptr, nullptr,
                        __FILE__, __LINE__, [seeds]() -> testing::Test* { return new SeedsTest(seeds); });
}

}  // namespace lorafleet::simulation
