// ZeroMQ's handshake, which comes before any frame: who may pass it, and why one failed.
#pragma once

#include <optional>
#include <string>
#include <vector>
#include <zmq.hpp>

#include "messages/link/keys.h"

namespace lorafleet::messages {

enum class HandshakeFailure : uint8_t {
  kKeyRefused,      // The scheduler does not know the peer's key.
  kOneHasNoKeys,    // One end has keys, and the other none.
  kUndecipherable,  // The peer encrypted for another scheduler. It sees only kClosed.
  kClosed,
};

// Must not outlive the socket.
class HandshakeWatch {
 public:
  HandshakeWatch(zmq::context_t& context, zmq::socket_t& socket);
  HandshakeWatch(const HandshakeWatch&) = delete;
  HandshakeWatch& operator=(const HandshakeWatch&) = delete;
  ~HandshakeWatch();

  // The next one since the last call. Never blocks.
  std::optional<HandshakeFailure> next();

 private:
  zmq::socket_t& watched_;
  zmq::socket_t events_;
};

// Whether the socket at `endpoint` has keys; nothing if none greets within a second or two. It is told in
// turn whether this end has. ZeroMQ's own handshake does not do: the first end to see a mismatch may close
// before the other has seen it.
std::optional<bool> exchange_greetings(zmq::context_t& context, const std::string& endpoint, bool with_keys);

// Call it before the socket connects.
void present_keys(zmq::socket_t& socket, const LinkKeys& keys);

// Makes a socket encrypt, and admit only peers with the one key. Make it before the socket binds.
class Doorkeeper {
 public:
  Doorkeeper(zmq::context_t& context, zmq::socket_t& socket, const LinkKeys& keys);

  // Answers the peers that wait, and returns the addresses of those refused. Never blocks.
  std::vector<std::string> answer();

 private:
  zmq::socket_t requests_;
  std::string peer_key_;  // 32 bytes.
};

}  // namespace lorafleet::messages
