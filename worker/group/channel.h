// A group's own links, from each node to node 0. They are links like the scheduler's, with the same keys, but
// one that breaks is never made again.
#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "messages/group.h"
#include "messages/link/connection.h"
#include "messages/link/listener.h"

namespace lorafleet::worker {

// Called in order, so none may block. On node 0, peer i is node i + 1; on the others, peer 0 is node 0.
struct ChannelEvents {
  std::function<void(int peer, messages::Epoch, messages::Message)> on_message;
  std::function<void(int peer, const std::string& reason)> on_lost;
};

class Channel {
 public:
  // Listens at a free port of `address`. Throws InputError if this host does not have that address.
  Channel(const std::string& address, const messages::ConnectionSetup& scheduler);

  const messages::MeetingPlace& place() const { return place_; }
  // Node 0 calls the first, and the others the second. They throw InputError after the links' timeout.
  void admit(int nodes);
  void enter(const messages::MeetingPlace& place, int node_rank);
  // The events that came earlier are given first.
  void start(ChannelEvents events);

  int peers() const { return peers_; }
  // These two from any thread. They never block.
  void send(int peer, messages::Epoch epoch, const messages::Message& message);
  void abandon(const std::string& reason);

 private:
  void on_up(int peer, messages::Epoch link);
  void on_message(int peer, const messages::Message& wrapped);
  void on_down(int peer, const std::string& reason);
  void deliver(std::function<void()> event);
  bool await_peers();

  messages::ConnectionSetup setup_;
  messages::MeetingPlace place_;
  int peers_ = 1;
  std::mutex links_mutex_;
  std::condition_variable linked_;
  std::map<int, messages::Epoch> links_;  // By peer.
  std::mutex events_mutex_;
  ChannelEvents events_;
  std::vector<std::function<void()>> early_events_;
  bool lost_ = false;
  std::optional<messages::Listener> listener_;
  std::optional<messages::Connection> connection_;
};

}  // namespace lorafleet::worker
