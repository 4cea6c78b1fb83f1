// Stands in for the sockets around the real Link: connections that lose, delay and repeat frames.
#pragma once

#include <memory>
#include <optional>

#include "messages/link/link.h"
#include "messages/link/listener.h"
#include "tests/simulation/world.h"

namespace lorafleet::simulation {

struct Weather {
  Duration latency = std::chrono::microseconds(100);
  Duration jitter{};
  int mishap_one_in = 0;  // A frame is then lost, overtaken or repeated.
  std::chrono::milliseconds link_timeout{5000};
};

struct Mishaps {
  int lost = 0;
  int late = 0;
  int repeated = 0;
};

class Dialer;

// One TCP connection.
struct Wire {
  Dialer* dialer = nullptr;
  bool open = true;
  Queue up;
  Queue down;
};

// The scheduler's end, as messages::Listener behaves.
class Hub {
 public:
  explicit Hub(Process& process) : process_(process) {}

  void start(messages::ListenerEvents events);
  void stop();  // Without a goodbye.
  void send(messages::Epoch epoch, messages::Frame::Body body);

  Weather weather;
  Mishaps mishaps;

 private:
  friend class Dialer;
  struct Remote {
    messages::Peer peer;
    std::shared_ptr<Wire> wire;
    messages::Link link;
  };

  std::shared_ptr<Wire> connect(Dialer& dialer);  // Null while it is stopped.
  // Returns false if the connection is closed.
  bool carry(const std::shared_ptr<Wire>& wire, bool up, messages::Frame frame);
  void receive(const std::shared_ptr<Wire>& wire, messages::Frame frame);
  void keep_alive();
  void end_epoch(messages::Epoch epoch, const std::string& reason);

  Process& process_;
  std::optional<messages::ListenerEvents> events_;
  std::vector<std::shared_ptr<Wire>> wires_;
  std::map<messages::Epoch, Remote> remotes_;
  uint64_t epochs_ = 0;  // It outlasts a restart, as the store does.
};

struct DialerEvents {
  std::function<void(messages::Epoch)> on_up;
  std::function<void(messages::Message)> on_message;
  std::function<void()> on_down;
};

// A peer's end, as messages::Connection behaves.
class Dialer {
 public:
  Dialer(Process& process, Hub& hub, messages::Hello hello, DialerEvents events)
      : process_(process), hub_(hub), hello_(std::move(hello)), events_(std::move(events)) {}

  void start();
  void stop();                            // Without a goodbye.
  void send(messages::Frame::Body body);  // Dropped between epochs.
  void cut_off(Duration time) { cut_off_until_ = process_.world().now() + time; }

 private:
  friend class Hub;

  void receive(const std::shared_ptr<Wire>& wire, messages::Frame frame);
  void keep_alive();
  void end_epoch(const std::string& reason);

  Process& process_;
  Hub& hub_;
  messages::Hello hello_;
  DialerEvents events_;
  std::shared_ptr<Wire> wire_;
  std::optional<messages::Link> link_;
  bool broken_ = false;  // A send has failed.
  Time hello_sent_;
  Time cut_off_until_;
};

}  // namespace lorafleet::simulation
