// One ROUTER socket, with a link for each peer that has said hello.
#include "messages/link/listener.h"

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <map>
#include <thread>

#include "base/error.h"
#include "messages/link/handshake.h"
#include "messages/link/link.h"
#include "messages/link/socket.h"

namespace lorafleet::messages {
namespace {

// A peer that is turned away may try again ten times a second.
constexpr std::chrono::seconds kRepeatRefusalAfter{10};

std::string address_of(zmq::message_t& bytes) {
  const char* property = zmq_msg_gets(bytes.handle(), "Peer-Address");
  return property != nullptr ? property : "";
}

bool is_loopback(std::string_view address) {
  return address.starts_with("127.") || address.starts_with("::ffff:127.") || address == "::1";
}

// ZeroMQ binds to addresses and interfaces, but not to host names.
std::string bindable(std::string endpoint) {
  constexpr std::string_view kLocalhost = "tcp://localhost:";
  if (endpoint.starts_with(kLocalhost)) endpoint.replace(0, kLocalhost.size(), "tcp://127.0.0.1:");
  return endpoint;
}

}  // namespace

class Listener::Loop {
 public:
  explicit Loop(ListenerSetup setup)
      : setup_(std::move(setup)), socket_(open_socket(context_, zmq::socket_type::router, setup_.endpoint)) {
    // Otherwise a send to a peer that has gone is dropped in silence.
    socket_.set(zmq::sockopt::router_mandatory, true);
    if (!setup_.keys.empty())
      doorkeeper_.emplace(context_, socket_,
                          (setup_.of_group ? read_group_keys : read_scheduler_keys)(setup_.keys));
    try {
      socket_.bind(bindable(setup_.endpoint));
    } catch (const zmq::error_t& error) {
      throw InputError(fmt::format("cannot listen on {}: {}", setup_.endpoint,
                                   error.num() == EADDRINUSE ? "the port is already in use" : error.what()));
    }
    endpoint_ = socket_.get(zmq::sockopt::last_endpoint);
  }

  const std::string& endpoint() const { return endpoint_; }

  void start(Epoch first_epoch, ListenerEvents events) {
    next_epoch_ = static_cast<uint64_t>(first_epoch);
    events_ = std::move(events);
    thread_ = std::jthread([this](const std::stop_token& stop) { run(stop); });
  }

  void stop() { thread_ = {}; }

  void abandon(const std::string& reason) {
    const std::scoped_lock lock(farewell_mutex_);
    farewell_ = reason;
    thread_.request_stop();
  }

  void send(Epoch epoch, Message message) { outbox_.push(epoch, std::move(message)); }

 private:
  using Clock = Link::Clock;

  struct Remote {
    Peer peer;
    std::string route;  // ZeroMQ's name for the TCP connection. A reconnect gets another.
    Link link;
  };

  void run(const std::stop_token& stop) {
    const std::stop_callback wake(stop, [this] { outbox_.wake(); });
    auto next_tick = Clock::now();
    while (!stop.stop_requested()) {
      outbox_.wait(socket_);
      receive();
      for (auto& [epoch, message] : outbox_.take()) {
        const auto found = remotes_.find(epoch);
        if (found != remotes_.end()) send_in_epoch(found->second, std::move(message));
      }
      if (Clock::now() < next_tick) continue;
      next_tick = Clock::now() + Link::kTick / 2;
      check_handshakes();
      // Advanced first, as keep_alive may erase the remote.
      for (auto next = remotes_.begin(); next != remotes_.end();) keep_alive((next++)->second);
    }
    const std::scoped_lock lock(farewell_mutex_);
    for (const auto& [epoch, remote] : remotes_)
      write(remote.route, {.epoch = epoch, .body = Goodbye{farewell_}});
  }

  void check_handshakes() {
    if (doorkeeper_) {
      for (const std::string& address : doorkeeper_->answer())
        spdlog::warn("refused a peer at {}: its key is not peer.public of --link-keys", address);
    }
    // A closed one may be a port scan or a probe.
    while (const auto failure = handshakes_.next()) {
      if (failure == HandshakeFailure::kOneHasNoKeys) {
        log_refusal(*failure,
                    doorkeeper_ ? "it has no --link-keys" : "it has --link-keys, and the scheduler has none");
      } else if (failure == HandshakeFailure::kUndecipherable) {
        log_refusal(*failure, "its --link-keys hold another scheduler's key");
      }
    }
  }

  void log_refusal(HandshakeFailure failure, const char* reason) {
    Clock::time_point& quiet_until = quiet_until_[failure];
    if (Clock::now() < quiet_until) return;
    quiet_until = Clock::now() + kRepeatRefusalAfter;
    spdlog::warn("refused a peer: {}", reason);
  }

  void keep_alive(Remote& remote) {
    if (const auto reason = remote.link.check_silence(Clock::now())) {
      end_epoch(remote, *reason);
    } else if (remote.link.heartbeat_due(Clock::now())) {
      send_in_epoch(remote, Heartbeat{});
    }
  }

  void receive() {
    zmq::message_t route;
    zmq::message_t bytes;
    for (int i = 0; i < kFramesPerTurn && socket_.recv(route, zmq::recv_flags::dontwait); ++i) {
      // The parts of a message arrive together. Ours have one; of a stranger's, the last is read.
      while (socket_.recv(bytes, zmq::recv_flags::dontwait) && bytes.more()) {
      }
      auto frame = messages::try_decode<messages::Frame>(bytes.to_string_view());
      if (!frame) continue;
      if (const auto* hello = std::get_if<Hello>(&frame->body)) {
        greet(route.to_string(), *hello, address_of(bytes));
      } else {
        handle(route.to_string(), std::move(*frame));
      }
    }
  }

  void greet(const std::string& route, const Hello& hello, const std::string& address) {
    if (const auto reason = objection_to(hello)) {
      spdlog::warn("refused a peer at {}: {}", address, *reason);
      write(route, {.body = Refusal{*reason, kProtocolVersion}});
      return;
    }
    const Peer peer{.epoch = Epoch{next_epoch_++},
                    .kind = hello.kind,
                    .on_loopback = is_loopback(address),
                    .node_rank = hello.pass.node_rank};
    const Link link(peer.epoch, std::chrono::milliseconds(setup_.timeout_ms), Clock::now());
    Remote& remote = remotes_.emplace(peer.epoch, Remote{peer, route, link}).first->second;
    events_.on_up(peer);
    send_in_epoch(remote, Heartbeat{});
  }

  std::optional<std::string> objection_to(const Hello& hello) const {
    if (hello.protocol != kProtocolVersion)
      return fmt::format("the scheduler speaks protocol version {}, not {}", kProtocolVersion,
                         hello.protocol);
    if (hello.fingerprint != setup_.fingerprint) {
      return fmt::format("the scheduler serves another model: its fingerprint is {}, not {:.64}",
                         setup_.fingerprint, hello.fingerprint);
    }
    return setup_.objection_to ? setup_.objection_to(hello) : std::nullopt;
  }

  void handle(const std::string& route, Frame frame) {
    const auto found = remotes_.find(frame.epoch);
    if (found == remotes_.end() || found->second.route != route) {
      if (!std::holds_alternative<Goodbye>(frame.body)) {
        write(route, {.epoch = frame.epoch, .body = Goodbye{"the scheduler has ended this epoch"}});
      }
      return;
    }
    Remote& remote = found->second;
    if (const auto reason = remote.link.accept(frame, Clock::now())) {
      end_epoch(remote, *reason);
    } else if (auto* message = std::get_if<Message>(&frame.body)) {
      events_.on_message(remote.peer, std::move(*message));
    }
  }

  void send_in_epoch(Remote& remote, Frame::Body body) {
    if (!write(remote.route, remote.link.stamp(std::move(body), Clock::now()))) {
      end_epoch(remote, "its socket is closed or full");
    }
  }

  bool write(const std::string& route, const Frame& frame) {
    const std::string bytes = encode(frame);
    return zmq_send(socket_.handle(), route.data(), route.size(), ZMQ_SNDMORE | ZMQ_DONTWAIT) >= 0 &&
           zmq_send(socket_.handle(), bytes.data(), bytes.size(), ZMQ_DONTWAIT) >= 0;
  }

  void end_epoch(Remote& remote, const std::string& reason) {
    const Peer peer = remote.peer;
    write(remote.route, {.epoch = peer.epoch, .body = Goodbye{reason}});
    remotes_.erase(peer.epoch);
    events_.on_down(peer, reason);
  }

  ListenerSetup setup_;
  ListenerEvents events_;
  zmq::context_t context_;
  zmq::socket_t socket_;
  HandshakeWatch handshakes_{context_, socket_};
  std::optional<Doorkeeper> doorkeeper_;
  std::map<HandshakeFailure, Clock::time_point> quiet_until_;
  std::string endpoint_;
  Outbox outbox_;
  uint64_t next_epoch_ = 0;
  std::map<Epoch, Remote> remotes_;
  std::mutex farewell_mutex_;
  std::string farewell_ = kShutDown;
  std::jthread thread_;
};

Listener::Listener(const ListenerSetup& setup) : loop_(std::make_unique<Loop>(setup)) {}

Listener::~Listener() = default;

const std::string& Listener::endpoint() const { return loop_->endpoint(); }

void Listener::start(Epoch first_epoch, ListenerEvents events) {
  loop_->start(first_epoch, std::move(events));
}

void Listener::stop() { loop_->stop(); }

void Listener::abandon(const std::string& reason) { loop_->abandon(reason); }

void Listener::send(Epoch epoch, Message message) { loop_->send(epoch, std::move(message)); }

}  // namespace lorafleet::messages
