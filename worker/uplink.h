// Where a node's orders come from and its replies go: the scheduler, or the node that leads its group.
#pragma once

#include <functional>
#include <memory>

#include "messages/link/connection.h"

namespace lorafleet::worker {

// It behaves as a messages::Connection does, so that a node's actor is the same wherever it stands.
class Uplink {
 public:
  virtual ~Uplink() = default;

  virtual void send(messages::Epoch epoch, messages::Message message) = 0;
  // Tells the scheduler why the replica is gone. From any thread; never blocks.
  virtual void abandon(const std::string& reason) = 0;
};

using Dial = std::function<std::unique_ptr<Uplink>(messages::ConnectionEvents)>;

// For a replica on one node.
class SchedulerLink final : public Uplink {
 public:
  SchedulerLink(const messages::ConnectionSetup& scheduler, messages::ConnectionEvents events)
      : connection_(scheduler, std::move(events)) {}

  void send(messages::Epoch epoch, messages::Message message) override {
    connection_.send(epoch, std::move(message));
  }
  void abandon(const std::string& reason) override { connection_.abandon(reason); }

 private:
  messages::Connection connection_;
};

}  // namespace lorafleet::worker
