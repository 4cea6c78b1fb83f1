// Wires the nodes together.
#include "tests/simulation/cluster.h"

#include <gtest/gtest.h>

#include <algorithm>

namespace lorafleet::simulation {

using namespace std::chrono_literals;

Cluster::Cluster(const ClusterSetup& setup)
    : world(setup.seed), scheduler(world, setup.digests, setup.max_waiting_requests) {
  scheduler.start();
  for (int i = 0; i < setup.gateways; ++i) gateways.emplace_back(world, scheduler.hub);
}

WorkerNode& Cluster::join(WorkerSetup setup) {
  setup.limits.name = std::to_string(workers.size());
  return workers.emplace_back(world, scheduler.hub, std::move(setup));
}

void Cluster::join(int count, const WorkerSetup& setup) {
  // One by one, so that the status lists them in this order.
  for (int i = 0; i < count; ++i) {
    join(setup);
    world.run_for(2 * messages::Link::kTick);
  }
}

Stream& Cluster::submit(scheduler::Request request, Width width) {
  const size_t index = streams.size();
  if (request.submit.trace.empty()) request.submit.trace = std::to_string(index);
  Stream& stream =
      streams.emplace_back(Stream{.request = std::move(request), .width = width, .arrival = world.now()});
  gateways[index % gateways.size()].submit(stream);
  return stream;
}

void Cluster::cancel(size_t index) { gateways[index % gateways.size()].cancel(streams[index]); }

bool Cluster::finish() {
  for (const Time end = world.now() + 10min; std::ranges::any_of(streams, &Stream::live);
       world.run_for(100ms)) {
    if (world.now() > end) return false;
  }
  world.run_for(2 * scheduler.hub.weather.link_timeout);
  return true;
}

int Cluster::poisonings() const {
  int count = 0;
  for (const WorkerNode& worker : workers) count += worker.poisonings;
  return count;
}

void expect_whole(const Stream& stream) {
  EXPECT_EQ(stream.failure, 0) << "request " << stream.request.submit.trace;
  EXPECT_EQ(stream.ends, 1) << "request " << stream.request.submit.trace;
  for (int choice = 0; choice < stream.width.choices(); ++choice) {
    EXPECT_EQ(stream.choices[choice], scheduler::expected_tokens(stream.request_of(choice)))
        << "request " << stream.request.submit.trace << ", choice " << choice;
  }
}

}  // namespace lorafleet::simulation
