// Dials the scheduler, on a fresh socket for each epoch.
#include "messages/link/connection.h"

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <mutex>
#include <random>
#include <thread>

#include "base/error.h"
#include "messages/link/handshake.h"
#include "messages/link/link.h"
#include "messages/link/socket.h"

namespace lorafleet::messages {

class Connection::Loop {
 public:
  Loop(ConnectionSetup setup, ConnectionEvents events)
      : setup_(std::move(setup)), events_(std::move(events)) {
    if (!setup_.keys.empty()) keys_ = (setup_.pass ? read_group_keys : read_peer_keys)(setup_.keys);
    dial();
    thread_ = std::jthread([this](const std::stop_token& stop) { run(stop); });
  }

  void send(Epoch epoch, Message message) { outbox_.push(epoch, std::move(message)); }

  void abandon(const std::string& reason) {
    const std::scoped_lock lock(farewell_mutex_);
    farewell_ = reason;
    thread_.request_stop();
  }

 private:
  using Clock = Link::Clock;

  // So many closed handshakes in a row are no accident.
  static constexpr int kClosedHandshakes = 4;

  void dial() {
    handshakes_.reset();
    socket_ = open_socket(context_, zmq::socket_type::dealer, setup_.endpoint);
    // Sends fail while the socket is not connected, instead of queueing for a scheduler that never knew us.
    socket_.set(zmq::sockopt::immediate, true);
    // Jittered, so that a restarted scheduler is not dialled by all its peers at once.
    socket_.set(zmq::sockopt::reconnect_ivl, 50 + static_cast<int>(std::random_device{}() % 100));
    if (keys_) present_keys(socket_, *keys_);
    handshakes_.emplace(context_, socket_);
    try {
      socket_.connect(setup_.endpoint);
    } catch (const zmq::error_t& error) {
      throw InputError(fmt::format("cannot dial the scheduler at {}: {}", setup_.endpoint, error.what()));
    }
    hello_sent_.reset();
  }

  void run(const std::stop_token& stop) {
    const std::stop_callback wake(stop, [this] { outbox_.wake(); });
    while (!stop.stop_requested() && !refused_) {
      outbox_.wait(socket_);
      receive();
      for (auto& [epoch, message] : outbox_.take()) {
        if (link_ && link_->epoch() == epoch) send_in_epoch(std::move(message));
      }
      if (link_) {
        keep_alive();
      } else {
        check_handshakes();
        if (!refused_) greet();
      }
    }
    const std::scoped_lock lock(farewell_mutex_);
    if (link_) write({.epoch = link_->epoch(), .body = Goodbye{farewell_}});
  }

  void check_handshakes() {
    while (const auto failure = refused_ ? std::nullopt : handshakes_->next()) {
      if (failure == HandshakeFailure::kKeyRefused) {
        refuse(
            "the scheduler does not accept the key in --link-keys: peer.secret does not go with its "
            "peer.public");
      } else if (failure == HandshakeFailure::kOneHasNoKeys) {
        exchange_greetings(context_, setup_.endpoint, keys_.has_value());
        refuse_for_keys_at_one_end();
      } else if (++closed_handshakes_ % kClosedHandshakes == 0) {
        explain_closed_handshakes();
      }
    }
  }

  void explain_closed_handshakes() {
    const std::optional<bool> has_keys = exchange_greetings(context_, setup_.endpoint, keys_.has_value());
    // A proxy closes handshakes too while the scheduler is away, and it may only just have come.
    const bool was_there = std::exchange(scheduler_greeted_, has_keys.has_value());
    if (!has_keys) {
      if (closed_handshakes_ == kClosedHandshakes)
        spdlog::warn("{} accepts connections, but no scheduler answers", setup_.endpoint);
    } else if (*has_keys != keys_.has_value()) {
      refuse_for_keys_at_one_end();
    } else if (keys_ && was_there) {
      refuse("the scheduler closes every handshake: scheduler.public in --link-keys is not its key");
    }
  }

  void refuse_for_keys_at_one_end() {
    refuse(keys_ ? "the scheduler has no --link-keys, and this role has keys"
                 : "the scheduler wants keys: give this role --link-keys");
  }

  void refuse(const std::string& reason) {
    refused_ = true;
    events_.on_refused(reason);
  }

  // In a rolling upgrade the scheduler may soon have this version, so the greeting is repeated after a
  // timeout.
  void on_refusal(const Refusal& refusal) {
    if (refusal.protocol == kProtocolVersion) return refuse(refusal.reason);
    spdlog::warn("{}; dialling again until it has this role's version", refusal.reason);
  }

  void greet() {
    if (hello_sent_) {
      if (Clock::now() - *hello_sent_ > timeout()) dial();
    } else if (write({.body = Hello{.protocol = kProtocolVersion,
                                    .kind = setup_.kind,
                                    .fingerprint = setup_.fingerprint,
                                    .weights = setup_.weights,
                                    .pass = setup_.pass.value_or(GroupPass{})}})) {
      hello_sent_ = Clock::now();
    }
  }

  void keep_alive() {
    if (const auto reason = link_->check_silence(Clock::now())) {
      end_epoch(*reason);
    } else if (link_->heartbeat_due(Clock::now())) {
      send_in_epoch(Heartbeat{});
    }
  }

  void receive() {
    zmq::message_t bytes;
    for (int i = 0; i < kFramesPerTurn && !refused_ && socket_.recv(bytes, zmq::recv_flags::dontwait); ++i) {
      // A frame that does not decode leaves a gap, which the next one reveals.
      if (auto frame = messages::try_decode<messages::Frame>(bytes.to_string_view()))
        handle(std::move(*frame));
    }
  }

  void handle(Frame frame) {
    if (const auto* refusal = std::get_if<Refusal>(&frame.body)) return on_refusal(*refusal);
    if (!link_ && std::holds_alternative<Heartbeat>(frame.body)) {
      link_.emplace(frame.epoch, timeout(), Clock::now());
      scheduler_greeted_ = false;
      closed_handshakes_ = 0;
      events_.on_up(frame.epoch);
    }
    if (!link_ || frame.epoch != link_->epoch()) return;
    if (const auto reason = link_->accept(frame, Clock::now())) {
      end_epoch(*reason);
    } else if (auto* message = std::get_if<Message>(&frame.body)) {
      events_.on_message(std::move(*message));
    }
  }

  void send_in_epoch(Frame::Body body) {
    if (!write(link_->stamp(std::move(body), Clock::now()))) end_epoch("its socket is closed or full");
  }

  bool write(const Frame& frame) {
    const std::string bytes = encode(frame);
    return socket_.send(zmq::buffer(bytes), zmq::send_flags::dontwait).has_value();
  }

  void end_epoch(const std::string& reason) {
    write({.epoch = link_->epoch(), .body = Goodbye{reason}});
    link_.reset();
    dial();
    events_.on_down(reason);
  }

  std::chrono::milliseconds timeout() const { return std::chrono::milliseconds(setup_.timeout_ms); }

  ConnectionSetup setup_;
  ConnectionEvents events_;
  zmq::context_t context_;
  zmq::socket_t socket_;
  std::optional<LinkKeys> keys_;
  std::optional<HandshakeWatch> handshakes_;
  int closed_handshakes_ = 0;
  bool scheduler_greeted_ = false;
  Outbox outbox_;
  std::optional<Link> link_;
  std::optional<Clock::time_point> hello_sent_;
  bool refused_ = false;
  std::mutex farewell_mutex_;
  std::string farewell_ = kShutDown;
  std::jthread thread_;
};

Connection::Connection(const ConnectionSetup& setup, ConnectionEvents events)
    : loop_(std::make_unique<Loop>(setup, std::move(events))) {}

Connection::~Connection() = default;

void Connection::send(Epoch epoch, Message message) { loop_->send(epoch, std::move(message)); }

void Connection::abandon(const std::string& reason) { loop_->abandon(reason); }

}  // namespace lorafleet::messages
