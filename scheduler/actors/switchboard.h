// Starts the scheduler's actors, and hands each of the listener's events to the one that it is for.
#pragma once

#include <memory>
#include <optional>

#include "messages/listener.h"
#include "model/spec.h"
#include "scheduler/batcher.h"
#include "scheduler/metrics.h"
#include "scheduler/router.h"
#include "scheduler/scaling.h"
#include "scheduler/store/store.h"

namespace lorafleet::scheduler {

class JobService;

class Switchboard {
 public:
  // Starts the listener too. It, the store and the jobs must outlive this.
  Switchboard(messages::Listener& listener, Store& store, JobService& jobs, Router router,
              model::ModelSpec spec, BatcherPolicy policy, ScalingPolicy scaling);
  ~Switchboard();

  // From any thread. Nothing if the router does not answer within a second.
  std::optional<messages::ClusterStatus> status();
  int desired_replicas() const;
  const Metrics& metrics() const;

 private:
  class Actors;
  std::unique_ptr<Actors> actors_;
};

}  // namespace lorafleet::scheduler
