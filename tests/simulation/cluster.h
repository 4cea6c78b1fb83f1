// A whole simulated cluster: gateways, the scheduler, workers and the streams of their clients.
#pragma once

#include <deque>

#include "tests/simulation/gateway_node.h"
#include "tests/simulation/scheduler_node.h"
#include "tests/simulation/worker_node.h"

namespace lorafleet::simulation {

struct ClusterSetup {
  uint64_t seed = 0;
  std::vector<std::string> digests;
  int gateways = 1;
  int max_waiting_requests = 10000;
};

class Cluster {
 public:
  explicit Cluster(const ClusterSetup& setup);

  WorkerNode& join(WorkerSetup setup);  // It is named by its index.
  // Returns once they have registered.
  void join(int count, const WorkerSetup& setup);

  Stream& submit(scheduler::Request request, Width width = {});
  void cancel(size_t index);  // Of the streams.

  // Until no stream is live and the cluster has been quiet for a while. Returns false if that never comes.
  bool finish();
  int poisonings() const;

  World world;
  std::deque<Stream> streams;
  SchedulerNode scheduler;
  std::deque<GatewayNode> gateways;
  std::deque<WorkerNode> workers;
};

// Fails the test unless the stream has ended once, with all its tokens.
void expect_whole(const Stream& stream);

}  // namespace lorafleet::simulation
