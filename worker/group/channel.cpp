// Each message travels in a frame of its own, inside a GroupMessage, with the scheduler's epoch that it
// belongs to.
#include "worker/group/channel.h"

#include <fmt/format.h>

#include <random>
#include <utility>

#include "base/error.h"
#include "messages/decode.h"

namespace lorafleet::worker {
namespace {

std::string endpoint_of(const std::string& address, int port) {
  return address.find(':') == std::string::npos ? fmt::format("tcp://{}:{}", address, port)
                                                : fmt::format("tcp://[{}]:{}", address, port);
}

}  // namespace

Channel::Channel(const std::string& address, const messages::ConnectionSetup& scheduler) : setup_(scheduler) {
  std::random_device random;
  place_ = {.host = address,
            .secret = fmt::format("{:08x}{:08x}{:08x}{:08x}", random(), random(), random(), random())};
  const auto objection_to = [this](const messages::Hello& hello) -> std::optional<std::string> {
    const std::scoped_lock lock(links_mutex_);
    const int peer = hello.pass.node_rank - 1;
    if (hello.pass.secret == place_.secret && peer >= 0 && peer < peers_ && !links_.contains(peer))
      return std::nullopt;
    return "it is not a node that this group waits for";
  };
  try {
    listener_.emplace(messages::ListenerSetup{.endpoint = endpoint_of(address, 0),
                                              .fingerprint = setup_.fingerprint,
                                              .timeout_ms = setup_.timeout_ms,
                                              .keys = setup_.keys,
                                              .objection_to = objection_to,
                                              .of_group = true});
  } catch (const InputError& error) {
    throw InputError(
        fmt::format("cannot listen for the group at {}: {}; --group-host must be an address of this host",
                    address, error.what()));
  }
  const std::string& endpoint = listener_->endpoint();
  place_.port = static_cast<uint16_t>(std::stoi(endpoint.substr(endpoint.rfind(':') + 1)));
}

void Channel::admit(int nodes) {
  peers_ = nodes - 1;
  using messages::Peer;
  listener_.value().start(
      messages::Epoch{1},
      {.on_up = [this](const Peer& peer) { on_up(peer.node_rank - 1, peer.epoch); },
       .on_message = [this](const Peer& peer,
                            const messages::Message& message) { on_message(peer.node_rank - 1, message); },
       .on_down = [this](const Peer& peer,
                         const std::string& reason) { on_down(peer.node_rank - 1, reason); }});
  if (await_peers()) return;
  const std::scoped_lock lock(links_mutex_);
  throw InputError(
      fmt::format("only {} of the group's {} other nodes reached {} within {} ms; see --group-host",
                  links_.size(), peers_, place_.host, setup_.timeout_ms));
}

void Channel::enter(const messages::MeetingPlace& place, int node_rank) {
  listener_.reset();
  setup_.endpoint = endpoint_of(place.host, place.port);
  setup_.pass = {place.secret, node_rank};
  const auto lose = [this](const std::string& reason) { on_down(0, reason); };
  connection_.emplace(setup_,
                      messages::ConnectionEvents{
                          .on_up = [this](messages::Epoch link) { on_up(0, link); },
                          .on_message = [this](const messages::Message& message) { on_message(0, message); },
                          .on_down = lose,
                          .on_refused = lose});
  if (await_peers()) return;
  throw InputError(
      fmt::format("cannot reach node 0 of the group at {} port {} within {} ms; see its --group-host",
                  place.host, place.port, setup_.timeout_ms));
}

bool Channel::await_peers() {
  std::unique_lock lock(links_mutex_);
  return linked_.wait_for(lock, std::chrono::milliseconds(setup_.timeout_ms),
                          [this] { return std::ssize(links_) == peers_; });
}

void Channel::start(ChannelEvents events) {
  const std::scoped_lock lock(events_mutex_);
  events_ = std::move(events);
  for (const auto& event : std::exchange(early_events_, {})) event();
}

void Channel::send(int peer, messages::Epoch epoch, const messages::Message& message) {
  messages::GroupMessage wrapped{encode(messages::Frame{.epoch = epoch, .body = message})};
  const std::scoped_lock lock(links_mutex_);
  if (listener_)
    listener_->send(links_.at(peer), std::move(wrapped));
  else if (connection_)
    connection_->send(links_.at(peer), std::move(wrapped));
}

void Channel::abandon(const std::string& reason) {
  if (listener_) listener_->abandon(reason);
  if (connection_) connection_->abandon(reason);
}

void Channel::on_up(int peer, messages::Epoch link) {
  const std::scoped_lock lock(links_mutex_);
  links_.emplace(peer, link);
  linked_.notify_all();
}

void Channel::on_message(int peer, const messages::Message& wrapped) {
  const auto* group_message = std::get_if<messages::GroupMessage>(&wrapped);
  auto frame =
      group_message != nullptr ? messages::try_decode<messages::Frame>(group_message->body) : std::nullopt;
  if (!frame || !std::holds_alternative<messages::Message>(frame->body))
    return on_down(peer, "it sent what is no frame");
  deliver([this, peer, frame = std::move(*frame)]() mutable {
    if (!lost_) events_.on_message(peer, frame.epoch, std::get<messages::Message>(std::move(frame.body)));
  });
}

void Channel::on_down(int peer, const std::string& reason) {
  deliver([this, peer, reason] {
    if (!std::exchange(lost_, true)) events_.on_lost(peer, reason);
  });
}

void Channel::deliver(std::function<void()> event) {
  const std::scoped_lock lock(events_mutex_);
  if (events_.on_lost) return event();
  early_events_.push_back(std::move(event));
}

}  // namespace lorafleet::worker
