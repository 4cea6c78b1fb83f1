// CURVE options, ZeroMQ's authentication protocol (ZAP, its RFC 27) and its socket events.
#include "messages/link/handshake.h"

#include <fmt/format.h>

#include <array>
#include <cstring>
#include <random>
#include <zmq_addon.hpp>

namespace lorafleet::messages {
namespace {

constexpr int kFailures = ZMQ_EVENT_HANDSHAKE_FAILED_NO_DETAIL | ZMQ_EVENT_HANDSHAKE_FAILED_PROTOCOL |
                          ZMQ_EVENT_HANDSHAKE_FAILED_AUTH;

// The parts of a ZAP request that are read, and their number for CURVE.
constexpr size_t kRequestId = 1;
constexpr size_t kAddress = 3;
constexpr size_t kKey = 6;
constexpr size_t kParts = 7;

std::vector<zmq::message_t> take_parts(zmq::socket_t& socket) {
  std::vector<zmq::message_t> parts;
  if (!zmq::recv_multipart(socket, std::back_inserter(parts), zmq::recv_flags::dontwait)) parts.clear();
  return parts;
}

}  // namespace

HandshakeWatch::HandshakeWatch(zmq::context_t& context, zmq::socket_t& socket)
    : watched_(socket), events_(context, zmq::socket_type::pair) {
  // A closed socket frees its name later, so the next must have another.
  const std::string name = fmt::format("inproc://handshakes-{}", std::random_device{}());
  if (zmq_socket_monitor(socket.handle(), name.c_str(), kFailures) != 0) throw zmq::error_t();
  // ZeroMQ's own thread would block on a full queue.
  events_.set(zmq::sockopt::rcvhwm, 0);
  events_.set(zmq::sockopt::linger, 0);
  events_.connect(name);
}

HandshakeWatch::~HandshakeWatch() { zmq_socket_monitor(watched_.handle(), nullptr, 0); }

std::optional<HandshakeFailure> HandshakeWatch::next() {
  const std::vector<zmq::message_t> parts = take_parts(events_);
  if (parts.empty()) return std::nullopt;
  uint16_t event = 0;
  uint32_t detail = 0;
  std::memcpy(&event, parts[0].data(), sizeof event);
  std::memcpy(&detail, parts[0].data<char>() + sizeof event, sizeof detail);
  if (event == ZMQ_EVENT_HANDSHAKE_FAILED_AUTH) return HandshakeFailure::kKeyRefused;
  if (event == ZMQ_EVENT_HANDSHAKE_FAILED_PROTOCOL) {
    if (detail == ZMQ_PROTOCOL_ERROR_ZMTP_MECHANISM_MISMATCH) return HandshakeFailure::kOneHasNoKeys;
    if (detail == ZMQ_PROTOCOL_ERROR_ZMTP_CRYPTOGRAPHIC) return HandshakeFailure::kUndecipherable;
  }
  return HandshakeFailure::kClosed;
}

std::optional<bool> exchange_greetings(zmq::context_t& context, const std::string& endpoint, bool with_keys) {
  // ZMTP 3 (ZeroMQ's RFC 23): a signature, a major and a minor version, and the mechanism's name.
  constexpr size_t kGreetingBytes = 64;
  constexpr size_t kMinorAt = 11;
  constexpr size_t kMechanismAt = 12;
  constexpr std::string_view kCurve = "CURVE";
  std::string ours("\xff\0\0\0\0\0\0\0\0\x7f\3\0", kMechanismAt);
  ours.append(with_keys ? kCurve : "NULL").resize(kGreetingBytes);

  zmq::socket_t raw(context, zmq::socket_type::stream);
  raw.set(zmq::sockopt::rcvtimeo, 1000);
  raw.set(zmq::sockopt::linger, 1000);
  raw.set(zmq::sockopt::reconnect_ivl, -1);
  raw.set(zmq::sockopt::ipv6, endpoint.find('[') != std::string::npos);
  raw.connect(endpoint);
  // Each message is a connection's name and some bytes. None mark its start and its end.
  zmq::message_t connection;
  zmq::message_t bytes;
  const auto receive = [&] { return raw.recv(connection) && raw.recv(bytes); };
  const auto send = [&](std::string_view part) {
    return zmq_send(raw.handle(), connection.data(), connection.size(), ZMQ_SNDMORE | ZMQ_DONTWAIT) >= 0 &&
           zmq_send(raw.handle(), part.data(), part.size(), ZMQ_DONTWAIT) >= 0;
  };
  if (!receive() || !send(ours.substr(0, kMinorAt))) return std::nullopt;
  std::string theirs;
  while (theirs.size() < kGreetingBytes) {
    if (!receive() || bytes.empty()) return std::nullopt;
    theirs += bytes.to_string_view();
  }
  if (theirs.front() != ours.front()) return std::nullopt;
  const bool has_keys = theirs.substr(kMechanismAt).starts_with(kCurve);
  // It closes once it has seen a mismatch.
  if (send(ours.substr(kMinorAt)) && has_keys != with_keys) receive();
  return has_keys;
}

void present_keys(zmq::socket_t& socket, const LinkKeys& keys) {
  socket.set(zmq::sockopt::curve_serverkey, keys.other_public);
  socket.set(zmq::sockopt::curve_publickey, keys.own_public);
  socket.set(zmq::sockopt::curve_secretkey, keys.own_secret);
}

Doorkeeper::Doorkeeper(zmq::context_t& context, zmq::socket_t& socket, const LinkKeys& keys)
    : requests_(context, zmq::socket_type::rep), peer_key_(32, '\0') {
  zmq_z85_decode(reinterpret_cast<uint8_t*>(peer_key_.data()), keys.other_public.c_str());
  requests_.set(zmq::sockopt::linger, 0);
  requests_.bind("inproc://zeromq.zap.01");
  socket.set(zmq::sockopt::curve_server, true);
  socket.set(zmq::sockopt::curve_secretkey, keys.own_secret);
}

std::vector<std::string> Doorkeeper::answer() {
  std::vector<std::string> refused;
  for (auto parts = take_parts(requests_); !parts.empty(); parts = take_parts(requests_)) {
    const bool known = parts.size() == kParts && parts[kKey].to_string_view() == peer_key_;
    if (!known) refused.push_back(parts.at(kAddress).to_string());
    // The version, the request's id, a status, its text, a user and metadata.
    const std::array<std::string_view, 6> reply = {
        "1.0", parts.at(kRequestId).to_string_view(), known ? "200" : "400", "", "", ""};
    for (const std::string_view& part : reply) {
      requests_.send(zmq::buffer(part),
                     &part == &reply.back() ? zmq::send_flags::none : zmq::send_flags::sndmore);
    }
  }
  return refused;
}

}  // namespace lorafleet::messages
