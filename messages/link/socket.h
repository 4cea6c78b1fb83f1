// What both ends of a link need of ZeroMQ: socket options, and a queue into the thread that owns the socket.
#pragma once

#include <mutex>
#include <string>
#include <utility>
#include <vector>
#include <zmq.hpp>

#include "messages/frame.h"

namespace lorafleet::messages {

// Throws InputError unless `endpoint` is tcp://HOST:PORT.
zmq::socket_t open_socket(zmq::context_t& context, zmq::socket_type type, const std::string& endpoint);

// The most frames that a loop reads before it sends and checks its timers again.
inline constexpr int kFramesPerTurn = 1024;

class Outbox {
 public:
  using Letters = std::vector<std::pair<Epoch, Message>>;

  Outbox();
  Outbox(const Outbox&) = delete;
  Outbox& operator=(const Outbox&) = delete;
  ~Outbox();

  // From any thread.
  void push(Epoch epoch, Message message);
  void wake() const;

  // From the socket's thread. Waits until there is a letter or a frame, or a tick has passed.
  void wait(zmq::socket_t& socket) const;
  Letters take();

 private:
  int event_fd_;
  std::mutex mutex_;
  Letters letters_;
};

}  // namespace lorafleet::messages
