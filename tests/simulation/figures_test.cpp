// What placement, fair shares and background requests are worth, in simulated time.
#include <fmt/format.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "tests/simulation/cluster.h"

namespace lorafleet::simulation {
namespace {

using namespace std::chrono_literals;
using namespace scheduler;

// Each takes two pages.
std::vector<std::string> digests(int count) {
  std::vector<std::string> all;
  all.reserve(count);
  for (int i = 0; i < count; ++i)
    all.push_back({static_cast<char>('0' + i / 64), static_cast<char>('0' + i % 64)});
  return all;
}

double ms(Duration time) { return time / 1.0ms; }

Duration p99_of(std::vector<Duration> times) {
  std::ranges::sort(times);
  return times.at(times.size() * 99 / 100);
}

struct Zipf {
  uint64_t loads = 0;
  std::vector<Duration> waits;
};

// Of 12,000 requests for 1,000 adapters, serves those whose number leaves `part` when divided by `parts`.
void serve_zipf_trace(int replicas, int part, int parts, Zipf& result) {
  const std::vector<std::string> adapters = digests(1000);
  std::vector<double> weights;  // Summed.
  for (size_t place = 1; place <= adapters.size(); ++place)
    weights.push_back((place > 1 ? weights.back() : 0) + 1.0 / place);
  Cluster cluster({.digests = adapters});
  cluster.join(replicas, {.limits = fake_capacity(2 * 200 + 8).replica});  // 200 adapters beside the KV.
  World trace(1);
  for (int number = 0; number < 12000; ++number) {
    const size_t index =
        std::ranges::lower_bound(weights, trace.fraction() * weights.back()) - weights.begin();
    const Request request = fake_request(number, 8, trace.between(1, 8), {adapters[index]});
    if (number % parts == part) cluster.submit(request);
    cluster.world.run_for(trace.up_to(7ms));
  }
  ASSERT_TRUE(cluster.finish());
  for (const Stream& stream : cluster.streams)
    result.waits.push_back(stream.first_token.value() - stream.arrival);
  for (const messages::ReplicaStatus& replica : cluster.scheduler.status().replicas)
    result.loads += replica.adapter_loads;
}

TEST(Figures, PlacementLoadsAtMostHalfAsManyAdaptersAsRoundRobinAndIsNoSlower) {
  Zipf placed;
  serve_zipf_trace(4, 0, 1, placed);
  Zipf round_robin;  // Four clusters of one replica take the requests in turn.
  for (int part = 0; part < 4; ++part) serve_zipf_trace(1, part, 4, round_robin);
  fmt::print("placed: {} loads, p99 {:.1f} ms; round-robin: {} loads, p99 {:.1f} ms\n", placed.loads,
             ms(p99_of(placed.waits)), round_robin.loads, ms(p99_of(round_robin.waits)));
  EXPECT_LE(2 * placed.loads, round_robin.loads);
  EXPECT_LE(p99_of(placed.waits), p99_of(round_robin.waits));
}

struct Shape {
  const char* name;
  int max_rows;
  int slots;
  Duration step_time;
  Duration row_time;
  int prompt;  // The longest.
  int output;
};

// A step's rows cost as much as the step itself at 50, 20 and 240 of them.
constexpr Shape kShapes[] = {{"small", 64, 12, 5ms, 100us, 48, 16},
                             {"cpu", 512, 256, 20ms, 1ms, 96, 32},
                             {"gpu", 8192, 256, 6ms, 25us, 400, 64}};

enum class Neighbour : uint8_t { kNone, kFlood, kJob };

struct Served {
  Duration p99_first_token;
  Duration mean_between_tokens;
  double neighbours_rows_a_second = 0;
};

// On two replicas a light tenant sends 400 requests, one in 8 steps or so. Its neighbour always has 600 open.
Served serve_light_tenant(const Shape& shape, Neighbour neighbour) {
  const std::vector<std::string> adapters = digests(104);
  Cluster cluster({.digests = adapters});
  WorkerSetup setup{
      .limits = fake_capacity(shape.slots * (shape.prompt + shape.output) / 16 + 64, shape.max_rows).replica,
      .step_time = shape.step_time,
      .row_time = shape.row_time};
  setup.limits.max_slots = setup.limits.max_logit_rows = shape.slots;
  cluster.join(2, setup);
  World light_trace(1);
  World other_trace(2);
  const auto draw = [&](World& trace, const std::string& adapter) {
    const int text = trace.between(0, 1 << 30);
    const int prompt = trace.between(shape.prompt / 4, shape.prompt);
    return fake_request(text, prompt, trace.between(shape.output / 4, shape.output), {adapter});
  };

  std::vector<const Stream*> light;
  std::vector<const Stream*> open;
  int64_t rows = 0;
  const Time start = cluster.world.now();
  for (int number = 0; number < 400; ++number) {
    light.push_back(&cluster.submit(of_tenant(draw(light_trace, adapters[number % 4]), "light")));
    std::erase_if(open, [&](const Stream* stream) {
      if (!stream->live()) rows += stream->request.length() + std::ssize(stream->choices[0]);
      return !stream->live();
    });
    while (neighbour != Neighbour::kNone && open.size() < 600) {
      Request request = of_tenant(draw(other_trace, adapters[other_trace.between(4, 103)]), "other");
      request.submit.background = neighbour == Neighbour::kJob;
      request.submit.priority = -100;
      open.push_back(&cluster.submit(std::move(request)));
    }
    cluster.world.run_for(
        std::chrono::duration_cast<Duration>(-std::log(1 - light_trace.fraction()) * 8 * shape.step_time));
  }
  const double seconds = (cluster.world.now() - start) / 1.0s;
  EXPECT_TRUE(cluster.finish());
  for (const Stream& stream : cluster.streams) expect_whole(stream);

  std::vector<Duration> waits;
  Duration streaming{};
  int64_t gaps = 0;
  // The first ones load the tenant's adapters, which would hide the neighbour's part in the baseline. They
  // also meet replicas that do not know the tenant yet, and so run full steps; the worst of them is printed
  // apart.
  Duration worst_at_start{};
  for (const Stream* stream : std::span(light).first(40))
    worst_at_start = std::max(worst_at_start, stream->first_token.value() - stream->arrival);
  for (const Stream* stream : std::span(light).subspan(40)) {
    waits.push_back(stream->first_token.value() - stream->arrival);
    streaming += stream->last_token - *stream->first_token;
    gaps += std::ssize(stream->choices[0]) - 1;
  }
  const Served served{p99_of(waits), streaming / gaps, rows / seconds};
  fmt::print(
      "{}, {}: p99 first token {:.1f} ms ({:.0f} at the start), {:.1f} ms between tokens; the neighbour gets "
      "{:.0f} rows a "
      "second\n",
      shape.name, std::array{"alone", "beside a flood", "beside a job"}[static_cast<int>(neighbour)],
      ms(served.p99_first_token), ms(worst_at_start), ms(served.mean_between_tokens),
      served.neighbours_rows_a_second);
  return served;
}

TEST(Figures, ALightTenantIsLittleSlowedByAFloodAndLessByAJob) {
  for (const Shape& shape : kShapes) {
    SCOPED_TRACE(shape.name);
    const Served alone = serve_light_tenant(shape, Neighbour::kNone);
    const Served flooded = serve_light_tenant(shape, Neighbour::kFlood);
    const Served beside_job = serve_light_tenant(shape, Neighbour::kJob);
    EXPECT_LE(ms(flooded.p99_first_token), 2 * ms(alone.p99_first_token));
    EXPECT_LE(ms(beside_job.p99_first_token), 1.5 * ms(alone.p99_first_token));
    EXPECT_LE(ms(beside_job.mean_between_tokens), 1.5 * ms(alone.mean_between_tokens));
    // Neither is bought by starving the neighbour.
    const double peak_rows_a_second = 2 * (1.0s / shape.row_time);
    EXPECT_GT(flooded.neighbours_rows_a_second, peak_rows_a_second / 8);
    EXPECT_GT(beside_job.neighbours_rows_a_second, peak_rows_a_second / 16);
  }
}

}  // namespace
}  // namespace lorafleet::simulation
