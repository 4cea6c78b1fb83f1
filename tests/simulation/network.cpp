// Greetings, heartbeats and the ends of epochs.
#include "tests/simulation/network.h"

#include <utility>

namespace lorafleet::simulation {

using namespace messages;

void Hub::start(ListenerEvents events) {
  events_ = std::move(events);
  process_.every(Link::kTick, [this] { keep_alive(); });
}

void Hub::stop() {
  events_.reset();
  remotes_.clear();
  for (const auto& wire : std::exchange(wires_, {})) wire->open = false;
}

std::shared_ptr<Wire> Hub::connect(Dialer& dialer) {
  return events_ ? wires_.emplace_back(std::make_shared<Wire>(Wire{&dialer})) : nullptr;
}

bool Hub::carry(const std::shared_ptr<Wire>& wire, bool up, Frame frame) {
  if (!wire->open) return false;
  World& world = process_.world();
  if (world.now() < wire->dialer->cut_off_until_) return true;
  const auto deliver = [&](Time time, Frame sent) {
    (up ? process_ : wire->dialer->process_).at(time, [this, wire, up, sent = std::move(sent)]() mutable {
      up ? receive(wire, std::move(sent)) : wire->dialer->receive(wire, std::move(sent));
    });
  };
  const Time arrival =
      (up ? wire->up : wire->down).arrival(world.now() + weather.latency + world.up_to(weather.jitter));
  if (!world.one_in(weather.mishap_one_in)) {
    deliver(arrival, std::move(frame));
  } else if (world.one_in(3)) {
    ++mishaps.lost;
  } else {
    const bool repeated = world.one_in(2);
    ++(repeated ? mishaps.repeated : mishaps.late);
    if (repeated) deliver(arrival, frame);
    deliver(arrival + world.up_to(weather.link_timeout), std::move(frame));
  }
  return true;
}

void Hub::send(Epoch epoch, Frame::Body body) {
  const auto found = remotes_.find(epoch);
  if (found == remotes_.end()) return;
  Remote& remote = found->second;
  // The real listener sends on a thread of its own, so the sender hears of a failure only later.
  if (!carry(remote.wire, false, remote.link.stamp(std::move(body), process_.world().now())))
    process_.after({}, [this, epoch] { end_epoch(epoch, "its socket is closed"); });
}

void Hub::receive(const std::shared_ptr<Wire>& wire, Frame frame) {
  const Time now = process_.world().now();
  if (const auto* hello = std::get_if<Hello>(&frame.body)) {
    const Peer peer{.epoch = Epoch{++epochs_}, .kind = hello->kind};
    remotes_.emplace(peer.epoch, Remote{peer, wire, Link(peer.epoch, weather.link_timeout, now)});
    events_->on_up(peer);
    return send(peer.epoch, Heartbeat{});
  }
  const auto found = remotes_.find(frame.epoch);
  if (found == remotes_.end()) {
    if (!std::holds_alternative<Goodbye>(frame.body))
      carry(wire, false, {.epoch = frame.epoch, .body = Goodbye{"the scheduler has ended this epoch"}});
  } else if (const auto reason = found->second.link.accept(frame, now)) {
    end_epoch(frame.epoch, *reason);
  } else if (auto* message = std::get_if<Message>(&frame.body)) {
    events_->on_message(found->second.peer, std::move(*message));
  }
}

void Hub::keep_alive() {
  const Time now = process_.world().now();
  for (auto next = remotes_.begin(); next != remotes_.end();) {
    auto& [epoch, remote] = *next++;
    if (const auto reason = remote.link.check_silence(now)) {
      end_epoch(epoch, *reason);
    } else if (remote.link.heartbeat_due(now)) {
      send(epoch, Heartbeat{});
    }
  }
}

void Hub::end_epoch(Epoch epoch, const std::string& reason) {
  const auto ended = remotes_.extract(epoch);
  if (!ended) return;
  carry(ended.mapped().wire, false, {.epoch = epoch, .body = Goodbye{reason}});
  events_->on_down(ended.mapped().peer, reason);
}

void Dialer::start() {
  process_.after(process_.world().up_to(Link::kTick), [this] {
    process_.every(Link::kTick, [this] { keep_alive(); });
    keep_alive();
  });
}

void Dialer::stop() {
  if (wire_) wire_->open = false;
  wire_.reset();
  link_.reset();
  broken_ = false;
}

void Dialer::send(Frame::Body body) {
  if (link_ && !hub_.carry(wire_, true, link_->stamp(std::move(body), process_.world().now())))
    broken_ = true;
}

void Dialer::keep_alive() {
  const Time now = process_.world().now();
  if (link_) {
    if (const auto reason = broken_ ? "its socket is closed" : link_->check_silence(now))
      return end_epoch(*reason);
    if (link_->heartbeat_due(now)) send(Heartbeat{});
  } else if (!wire_ || now - hello_sent_ > hub_.weather.link_timeout) {
    stop();
    wire_ = hub_.connect(*this);
    hello_sent_ = now;
    if (wire_) hub_.carry(wire_, true, {.body = hello_});
  }
}

void Dialer::receive(const std::shared_ptr<Wire>& wire, Frame frame) {
  if (wire != wire_) return;
  const Time now = process_.world().now();
  if (!link_ && std::holds_alternative<Heartbeat>(frame.body)) {
    link_.emplace(frame.epoch, hub_.weather.link_timeout, now);
    events_.on_up(frame.epoch);
  }
  if (!link_ || frame.epoch != link_->epoch()) return;
  if (const auto reason = link_->accept(frame, now)) {
    end_epoch(*reason);
  } else if (auto* message = std::get_if<Message>(&frame.body)) {
    events_.on_message(std::move(*message));
  }
}

void Dialer::end_epoch(const std::string& reason) {
  send(Goodbye{reason});
  stop();
  events_.on_down();
}

}  // namespace lorafleet::simulation
