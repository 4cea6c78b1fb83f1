// The most steps a second that one scheduler's logic can make, on one core. Workers answer at once. Sockets,
// the encoding of messages, actors' mailboxes and metrics are left out, so a real scheduler makes fewer.
#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <ctime>
#include <deque>
#include <random>

#include "base/error.h"
#include "scheduler/batcher/batcher.h"
#include "scheduler/router/router.h"

namespace lorafleet::bench {
namespace {

using namespace messages;
using namespace scheduler;

constexpr int kVocab = 32000;
constexpr Epoch kGateway{0};

struct Load {
  int replicas = 256;
  int adapters = 100000;
  int streams = 32;  // For each replica.
  int tenants = 8;
  int prompt = 256;
  int output = 128;
  int steps = 200000;
};

double cpu_seconds() { return static_cast<double>(std::clock()) / CLOCKS_PER_SEC; }
std::string digest_of(size_t adapter) {
  return fmt::format("{:016x}{:048}", adapter * 0x9e3779b97f4a7c15, 0);
}

// A request that ends is followed by another, for an adapter drawn by Zipf's law.
class Fleet {
 public:
  explicit Fleet(const Load& load)
      : load_(load),
        router_({.vocab = kVocab, .max_model_len = 1 << 20, .max_waiting_requests = 1 << 30}),
        zipf_(load.adapters, 0.5, load.adapters + 0.5, [](double place) { return 1 / place; }) {
    StoreChange change;
    for (int i = 0; i < load.adapters; ++i) {
      change.content.push_back({digest_of(i), {.tiles = 20 * 512, .max_groups = 6}});
      change.names.added.push_back(
          {.name = std::to_string(i), .versions = {{.number = 1, .digest = digest_of(i)}}, .active = 1});
    }
    router_.on_store_change(change, now_);
    const Capacity capacity{.replica = {.pages = 8192,
                                        .page_tokens = 16,
                                        .max_rows = 8192,
                                        .max_logit_rows = 256,
                                        .max_slots = 256,
                                        .max_model_len = 1 << 20,
                                        .max_row_groups = 1 << 16},
                            .tiles_per_page = 512};
    for (int i = 0; i < load.replicas; ++i) {
      batchers_.emplace_back(capacity, BatcherPolicy{.overdue = std::chrono::seconds(1)});
      router_.on_replica_up(Epoch(i + 1), capacity, {}, now_);
    }
    for (int i = 0; i < load.replicas * load.streams; ++i) submit();
    act();
  }

  struct Counts {
    int64_t steps = 0;
    int64_t tokens = 0;
    int64_t requests = 0;
  };

  Counts run(int steps) {
    counts_ = {};
    while (counts_.steps < steps) {
      invariant(!replies_.empty(), "some worker has work");
      auto [epoch, reply] = std::move(replies_.front());
      replies_.pop_front();
      if (std::holds_alternative<StepResult>(reply)) {
        ++counts_.steps;
        now_ += std::chrono::nanoseconds(std::chrono::milliseconds(10)) / load_.replicas;
      }
      batcher_of(epoch).receive(std::move(reply), now_);
      advance(epoch);
      act();
    }
    return counts_;
  }

 private:
  Batcher& batcher_of(Epoch epoch) { return batchers_[static_cast<size_t>(epoch) - 1]; }

  void submit() {
    Submit submit{.id = RequestId{++ids_},
                  .tokens = std::vector<model::Token>(load_.prompt, 1),
                  .prompt_length = load_.prompt,
                  .max_tokens = 1 + static_cast<int>(random_() % (2 * load_.output - 1)),
                  .adapters = {{digest_of(zipf_(random_))}},
                  .tenant = std::to_string(ids_ % load_.tenants)};
    submit.tokens.front() = static_cast<model::Token>(random_() % kVocab);
    router_.on_submit(kGateway, std::move(submit), now_);
  }

  void advance(Epoch epoch) {
    Batcher::Actions actions = batcher_of(epoch).advance(now_);
    for (const Message& message : actions.to_worker) {
      if (const auto* place = std::get_if<PlaceAdapter>(&message))
        replies_.emplace_back(epoch, AdapterPlaced{place->resident});
      const auto* step = std::get_if<Step>(&message);
      if (step == nullptr) continue;
      StepResult result{.number = step->number};
      result.runs.reserve(step->runs.size());
      for (const Run& run : step->runs)
        result.runs.push_back({run.incarnation, std::vector<model::ScoredToken>(run.drawn_rows)});
      replies_.emplace_back(epoch, std::move(result));
    }
    router_.on_report(epoch, std::move(actions.report), now_);
  }

  void act() {
    while (true) {
      Router::Actions actions = router_.take_actions();
      if (actions.to_batchers.empty() && actions.to_gateways.empty()) return;
      for (auto& [epoch, order] : actions.to_batchers) {
        batcher_of(epoch).take(std::move(order), now_);
        advance(epoch);
      }
      for (const auto& [gateway, message] : actions.to_gateways) {
        invariant(std::holds_alternative<Tokens>(message), "no request fails");
        for (const Progress& progress : std::get<Tokens>(message).requests) {
          counts_.tokens += std::ssize(progress.tokens);
          if (progress.finish == Finish::kNone) continue;
          ++counts_.requests;
          submit();
        }
      }
    }
  }

  Load load_;
  Router router_;
  std::deque<Batcher> batchers_;
  std::deque<std::pair<Epoch, Message>> replies_;
  std::mt19937_64 random_{1};  // NOLINT(bugprone-random-generator-seed): every run gets the same requests.
  std::discrete_distribution<size_t> zipf_;
  Time now_;
  uint64_t ids_ = 0;
  Counts counts_;
};

std::optional<Load> read_load(std::span<char*> words) {
  Load load;
  const std::map<std::string_view, int*> flags = {
      {"--replicas", &load.replicas}, {"--adapters", &load.adapters}, {"--streams", &load.streams},
      {"--tenants", &load.tenants},   {"--prompt", &load.prompt},     {"--output", &load.output},
      {"--steps", &load.steps}};
  for (; !words.empty(); words = words.subspan(2)) {
    const auto flag = flags.find(words[0]);
    if (flag == flags.end() || words.size() < 2) return std::nullopt;
    const std::string_view text = words[1];
    const auto [end, error] = std::from_chars(text.begin(), text.end(), *flag->second);
    if (error != std::errc() || end != text.end() || *flag->second < 1) return std::nullopt;
  }
  return load;
}

}  // namespace
}  // namespace lorafleet::bench

int main(int argc, char** argv) try {
  using namespace lorafleet::bench;
  const std::optional<Load> load = read_load(std::span(argv, argc).subspan(1));
  if (!load) {
    fmt::print(
        stderr,
        "usage: bench_scheduler [--replicas N] [--adapters N] [--streams N] [--tenants N] [--prompt N] "
        "[--output N] [--steps N]\n");
    return 2;
  }
  Fleet fleet(*load);
  fleet.run(load->steps / 2);  // Until the pools are full, and requests no longer run in step.
  const double start = cpu_seconds();
  const Fleet::Counts counts = fleet.run(load->steps);
  const double seconds = cpu_seconds() - start;
  fmt::print(
      "{} replicas with {} streams each, {} adapters, {} tenants; prompts of {} tokens and {} more on "
      "average\n",
      load->replicas, load->streams, load->adapters, load->tenants, load->prompt, load->output);
  fmt::print("a second of CPU time: {:.0f} steps, {:.0f} tokens, {:.0f} requests\n", counts.steps / seconds,
             counts.tokens / seconds, counts.requests / seconds);
  fmt::print("left out: sockets, the encoding of messages, actors and metrics\n");
} catch (const std::exception& error) {
  std::fprintf(stderr, "bench_scheduler: %s\n", error.what());
  return 1;
}
