// The listening end of links: the scheduler's, or that of node 0 of a group.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "messages/frame.h"

namespace lorafleet::messages {

struct ListenerSetup {
  std::string endpoint;  // tcp://HOST:PORT; a port of 0 picks a free one.
  std::string fingerprint;
  int timeout_ms = 0;
  std::filesystem::path keys;  // --link-keys.
  // Why a peer of this version and model is refused, if it is. Called on the listener's own thread.
  std::function<std::optional<std::string>(const Hello&)> objection_to;
  bool of_group = false;
};

struct Peer {
  Epoch epoch = {};
  PeerKind kind = PeerKind::kGateway;
  bool on_loopback = false;
  int node_rank = 0;  // In a group.
};

// Called in order on the listener's own thread, so none may block.
struct ListenerEvents {
  std::function<void(const Peer&)> on_up;
  std::function<void(const Peer&, Message)> on_message;
  std::function<void(const Peer&, const std::string& reason)> on_down;
};

class Listener {
 public:
  // Binds. Throws InputError for a malformed endpoint or a taken port.
  explicit Listener(const ListenerSetup& setup);
  ~Listener();

  const std::string& endpoint() const;

  // Epochs count up from `first_epoch`, which must lie above all that an earlier run issued.
  void start(Epoch first_epoch, ListenerEvents events);
  // Says goodbye to every peer. No event follows, and later sends are dropped.
  void stop();
  // From any thread, and without waiting. Says goodbye with this reason.
  void abandon(const std::string& reason);

  // From any thread; never blocks. The message is dropped if `epoch` has ended.
  void send(Epoch epoch, Message message);

 private:
  class Loop;
  std::unique_ptr<Loop> loop_;
};

}  // namespace lorafleet::messages
