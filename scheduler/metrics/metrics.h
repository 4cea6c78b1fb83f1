// The scheduler's /metrics: steps, adapter tiers, failovers, jobs and scaling. It learns of steps and tiers
// by watching what goes into each batcher and what comes out.
#pragma once

#include <memory>
#include <vector>

#include "messages/frame.h"
#include "scheduler/report.h"

namespace lorafleet::monitoring {
class Exposition;
}

namespace lorafleet::scheduler {

class JobBoard;
struct TrainingBoard;

// Any thread may call any method.
class Metrics {
 public:
  explicit Metrics(const JobBoard* jobs = nullptr,
                   const TrainingBoard* training = nullptr);  // Both must outlive this.
  ~Metrics();

  void add_to(const messages::ClusterStatus& status, monitoring::Exposition& out) const;
  // For the scheduler's own port. `status` is nullopt if the router did not answer.
  std::string text(const std::optional<messages::ClusterStatus>& status) const;

 private:
  friend class ReplicaMeter;
  struct State;
  const JobBoard* jobs_;
  const TrainingBoard* training_;
  std::unique_ptr<State> state_;
};

// Watches one batcher, on that one's thread. `metrics` must outlive it.
class ReplicaMeter {
 public:
  ReplicaMeter(Metrics& metrics, const std::string& replica);
  ~ReplicaMeter();

  // Call each before the batcher or the link is given the same.
  void on_request(const Request& request);
  void on_withdraw(Ticket ticket);
  void on_reply(const messages::Message& from_worker, Time now);
  // Also fills in each Progress's load_us and preemptions.
  void on_actions(const std::vector<messages::Message>& to_worker, Report& report, Time now);

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace lorafleet::scheduler
