// Starts the scheduler's actors, and hands each of the listener's events to the one that it is for.
#pragma once

#include <memory>
#include <optional>

#include "messages/listener.h"
#include "model/spec.h"
#include "scheduler/batcher.h"
#include "scheduler/metrics.h"
#include "scheduler/router.h"
#include "scheduler/store/store.h"

namespace lorafleet::scheduler {

class Switchboard {
 public:
  // Starts the listener too. It and the store must outlive this.
  Switchboard(messages::Listener& listener, Store& store, Router router, model::ModelSpec spec,
              BatcherPolicy policy);
  ~Switchboard();

  // From any thread. Nothing if the router does not answer within a second.
  std::optional<messages::ClusterStatus> status();
  const Metrics& metrics() const;

 private:
  class Actors;
  std::unique_ptr<Actors> actors_;
};

}  // namespace lorafleet::scheduler
