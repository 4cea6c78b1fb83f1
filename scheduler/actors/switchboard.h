// Starts the scheduler's actors, and hands each of the listener's events to the one that it is for.
#pragma once

#include <memory>
#include <optional>

#include "messages/link/listener.h"
#include "model/spec.h"
#include "scheduler/batcher/batcher.h"
#include "scheduler/cluster/scaling.h"
#include "scheduler/metrics/metrics.h"
#include "scheduler/orders.h"
#include "scheduler/router/router.h"
#include "scheduler/store/store.h"

namespace lorafleet::scheduler {

class JobService;
class TrainingService;

class Switchboard {
 public:
  // The listener, the store, the jobs and the training must outlive this.
  Switchboard(messages::Listener& listener, Store& store, JobService& jobs, TrainingService& training,
              std::unique_ptr<Router> router, model::ModelSpec spec, BatcherPolicy policy,
              ScalingPolicy scaling);
  ~Switchboard();

  void start();              // Starts the listener.
  void save(SaveFact fact);  // From any thread.

  // From any thread. Nothing if the router does not answer within a second.
  std::optional<messages::ClusterStatus> status();
  int desired_replicas() const;
  const Metrics& metrics() const;

 private:
  class Actors;
  std::unique_ptr<Actors> actors_;
};

}  // namespace lorafleet::scheduler
