// Sorts what the channel brings: a GroupMessage belongs to an exchange, and all else to the receiver.
#include "worker/group/group.h"

#include <fmt/format.h>

namespace lorafleet::worker {

Group::Group(Meeting meeting, const config::WorkerSettings& settings, Shutdown& shutdown)
    : name_(settings.group),
      nodes_(settings.nodes),
      node_rank_(settings.node_rank),
      address_(std::move(meeting.address)),
      shutdown_(shutdown),
      exchanged_(meeting.channel->peers()),
      channel_(std::move(meeting.channel)),
      goodbye_(shutdown.token(), [this] { channel_->abandon(shutdown_.reason()); }) {
  channel_->start({.on_message = std::bind_front(&Group::on_message, this),
                   .on_lost = std::bind_front(&Group::on_lost, this)});
}

std::vector<std::string> Group::exchange(const std::string& own) {
  std::vector<std::string> all;
  if (leads()) {
    all.push_back(own);
    for (int peer = 0; peer < channel_->peers(); ++peer) all.push_back(take_exchanged(peer));
    for (const std::string& bytes : all) send({}, messages::GroupMessage{bytes});
  } else {
    send({}, messages::GroupMessage{own});
    while (std::ssize(all) < nodes_) all.push_back(take_exchanged(0));
  }
  return all;
}

std::string Group::take_exchanged(int peer) {
  std::unique_lock lock(mutex_);
  std::deque<std::string>& waiting = exchanged_[peer];
  if (!arrived_.wait(lock, shutdown_.token(), [&] { return !waiting.empty(); }))
    throw std::runtime_error(shutdown_.reason());
  std::string bytes = std::move(waiting.front());
  waiting.pop_front();
  return bytes;
}

void Group::send(messages::Epoch epoch, const messages::Message& message) {
  for (int peer = 0; peer < channel_->peers(); ++peer) channel_->send(peer, epoch, message);
}

void Group::set_receiver(Receiver receiver) {
  const std::scoped_lock lock(mutex_);
  receiver_ = std::move(receiver);
  if (!receiver_) return;
  for (Letter& letter : std::exchange(kept_, {}))
    receiver_(letter.node, letter.epoch, std::move(letter.message));
}

void Group::on_message(int peer, messages::Epoch epoch, messages::Message message) {
  const std::scoped_lock lock(mutex_);
  if (auto* exchanged = std::get_if<messages::GroupMessage>(&message)) {
    exchanged_[peer].push_back(std::move(exchanged->body));
    arrived_.notify_all();
  } else if (receiver_) {
    receiver_(node_of(peer), epoch, std::move(message));
  } else {
    kept_.push_back({node_of(peer), epoch, std::move(message)});
  }
}

void Group::on_lost(int peer, const std::string& reason) {
  if (leaving_ && reason == messages::kShutDown) return shutdown_.end(reason);
  shutdown_.fail(fmt::format("lost node {} of group '{}': {}", node_of(peer), name_, reason));
}

}  // namespace lorafleet::worker
