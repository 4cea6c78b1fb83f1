// The dialling end of a link: to the scheduler, or to node 0 of a group.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "messages/frame.h"

namespace lorafleet::messages {

struct ConnectionSetup {
  std::string endpoint;  // tcp://HOST:PORT
  PeerKind kind = PeerKind::kGateway;
  std::string fingerprint;
  int timeout_ms = 0;
  std::filesystem::path keys;      // --link-keys.
  std::optional<Weights> weights;  // Of a worker.
  std::optional<GroupPass> pass;   // If it dials node 0 of its group, and not the scheduler.
};

// Called in order on the connection's own thread, so none may block.
struct ConnectionEvents {
  std::function<void(Epoch)> on_up;
  std::function<void(Message)> on_message;
  // The scheduler has forgotten all that this peer told it. The connection dials again by itself.
  std::function<void(const std::string& reason)> on_down;
  // The scheduler serves another model or has other keys. The connection stops
  // dialling.
  std::function<void(const std::string& reason)> on_refused;
};

// Within an epoch, messages arrive once and in order. Whatever would break that ends the epoch instead.
class Connection {
 public:
  // Starts dialling; the scheduler need not be there yet. Throws InputError for a malformed endpoint or key.
  Connection(const ConnectionSetup& setup, ConnectionEvents events);
  // Says goodbye. No event follows.
  ~Connection();

  // From any thread; never blocks. The message is dropped if `epoch` has ended.
  void send(Epoch epoch, Message message);
  // From any thread. Says goodbye with this reason, so that the scheduler sees a failure, and dials no more.
  void abandon(const std::string& reason);

 private:
  class Loop;
  std::unique_ptr<Loop> loop_;
};

}  // namespace lorafleet::messages
