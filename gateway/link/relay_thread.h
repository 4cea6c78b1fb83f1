// Gives the relay its thread, its clock and its connection.
#pragma once

#include <atomic>
#include <functional>
#include <string>

#include "base/threads/task_queue.h"
#include "config/settings.h"
#include "gateway/link/relay.h"
#include "gateway/link/usage_reporter.h"
#include "gateway/tenants/keyring.h"
#include "messages/link/connection.h"

namespace lorafleet::gateway {

class RelayThread {
 public:
  RelayThread(const config::RoleSettings& role, const config::GatewaySettings& settings,
              const ServedModel& model, const Keyring& keys, Metrics& metrics,
              std::function<void(const std::string& reason)> on_fatal);
  ~RelayThread() { stop(); }

  // From any thread. `task` runs on the relay's, and must not throw.
  void post(std::function<void(Relay&, Time now)> task);
  // As post(), once all that has been counted is stored or has failed to be. It waits a moment for a link.
  void after_usage_is_stored(std::function<void(Relay&, Time now)> task);
  int ready_replicas() const { return ready_replicas_; }
  const Bars& bars() const { return relay_.bars(); }
  std::vector<messages::CatalogEntry> copy_entries(const CatalogMirror::Range& range) const {
    return relay_.catalog().copy(range);
  }

  // Ends every request with a 503, and waits at most `patience` for the scheduler to store their usage.
  void finish(std::chrono::milliseconds patience);
  // Ends every request with a 503. Later tasks are dropped.
  void stop();

 private:
  messages::ConnectionEvents events(const std::string& endpoint,
                                    std::function<void(const std::string&)> on_fatal);

  std::atomic<int> ready_replicas_ = 0;
  Relay relay_;
  bool turn_is_posted_ = false;  // For the relay's backlog.
  Reporter reporter_{relay_};
  TaskQueue queue_;
  messages::Connection connection_;
};

}  // namespace lorafleet::gateway
