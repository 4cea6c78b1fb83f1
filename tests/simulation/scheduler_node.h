// The real router and batchers, with delayed mailboxes in place of their actors.
#pragma once

#include "scheduler/batcher/batcher.h"
#include "scheduler/router/router.h"
#include "tests/simulation/network.h"

namespace lorafleet::simulation {

class SchedulerNode {
 public:
  // Each digest is also its adapter's name.
  SchedulerNode(World& world, std::vector<std::string> digests, int max_waiting_requests);

  void start();
  void kill();
  bool alive() const { return router_.has_value(); }
  void drain(const std::string& replica, bool undo);
  messages::ClusterStatus status() const { return router_->status(); }

  Process process;
  Hub hub{process};

 private:
  struct Replica {
    scheduler::Batcher batcher;
    Queue mailbox;
  };

  void on_message(const messages::Peer& peer, messages::Message message);
  void add_replica(const messages::Peer& peer, const messages::Register& registration);
  void to_router(Task event);
  void to_batcher(messages::Epoch epoch, std::function<void(scheduler::Batcher&)> event);
  void act();
  Time now() const { return process.world().now(); }
  Time soon() const { return now() + process.world().up_to(hub.weather.jitter); }

  std::vector<std::string> digests_;
  int max_waiting_requests_;
  std::optional<scheduler::Router> router_;
  Queue mailbox_;
  std::optional<Time> tick_due_;
  std::map<messages::Epoch, Replica> replicas_;
};

}  // namespace lorafleet::simulation
