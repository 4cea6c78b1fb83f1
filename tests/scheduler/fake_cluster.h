// The real router and batchers on a fake clock, between a fake gateway and fake workers.
#pragma once

#include <functional>
#include <memory>

#include "scheduler/router.h"
#include "tests/scheduler/fake_replica.h"

namespace lorafleet::scheduler {

// A request as its gateway holds it.
struct Stream {
  Request request;  // As first submitted.
  Time arrival;
  std::optional<Time> first_token;
  std::vector<model::Token> generated;
  int ends = 0;
  int failure = 0;
  bool cancelled = false;
};

class FakeCluster {
 public:
  explicit FakeCluster(std::vector<std::string> digests);

  void join(const Capacity& capacity);
  void kill(size_t index);  // Of the replicas, in the order in which they joined.
  // Workers register again with empty pools, and the gateway resumes its streams from the tokens it holds.
  void restart_scheduler();

  void submit(const Request& request);
  // Past the router, for comparing its placement with another.
  void submit_to(size_t index, const Request& request);
  void cancel(messages::RequestId id);

  void run_for(std::chrono::milliseconds time);
  void run_until_idle();

  size_t replicas() const { return workers_.size(); }
  const FakeReplica& replica(size_t index) const {
    return *std::next(workers_.begin(), index)->second.replica;
  }
  messages::ClusterStatus status() const { return router_->status(); }

  std::map<messages::RequestId, Stream> streams;

 private:
  struct Worker {
    Capacity capacity;
    std::unique_ptr<FakeReplica> replica;
    bool stepping = false;
    bool copying = false;
  };

  void start_router();
  void settle();
  void keep_busy(messages::Epoch epoch, Worker& worker);
  void on_progress(const messages::Progress& progress);
  void run_next_event();

  std::vector<std::string> digests_;
  Time now_;
  std::optional<Router> router_;
  bool routed_ = true;
  std::map<messages::Epoch, Worker> workers_;
  uint64_t epochs_ = 1;
  std::deque<std::pair<messages::Epoch, Report>> reports_;
  std::multimap<Time, std::function<void()>> events_;
};

}  // namespace lorafleet::scheduler
