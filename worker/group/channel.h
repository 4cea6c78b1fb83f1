// Frames and heartbeats on a group's own connections. One that breaks is never made again.
#pragma once

#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "base/descriptor.h"
#include "messages/link/link.h"

namespace lorafleet::worker {

// Called in order on the channel's own thread, so none may block. A peer is its socket's place in the list.
struct ChannelEvents {
  std::function<void(int peer, messages::Epoch, messages::Message)> on_message;
  std::function<void(int peer, const std::string& reason)> on_lost;  // The last event.
};

class Channel {
 public:
  Channel(std::vector<Descriptor> sockets, std::chrono::milliseconds timeout, ChannelEvents events);

  int peers() const { return static_cast<int>(peers_.size()); }
  // From any thread; never blocks. What a silent peer leaves unread is bounded by its timeout.
  void send(int peer, messages::Epoch epoch, messages::Frame::Body body);

 private:
  struct Peer {
    Descriptor socket;
    messages::Link link;
    std::string unsent;
    std::string unread;  // The channel's thread owns it.
  };

  void run(const std::stop_token& stop);
  void wait();
  // Each returns why the peer is lost, if it is.
  std::optional<std::string> receive(int index);
  std::optional<std::string> keep_alive(Peer& peer);
  void queue(Peer& peer, messages::Epoch epoch, messages::Frame::Body body);
  static void flush(Peer& peer);
  void wake() const;

  ChannelEvents events_;
  Descriptor wake_;
  std::mutex mutex_;  // Guards the peers' links and what is unsent.
  std::vector<Peer> peers_;
  std::jthread thread_;
};

}  // namespace lorafleet::worker
