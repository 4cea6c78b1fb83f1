// Each frame follows its length. The caller's thread writes what the socket takes at once, and the channel's
// the rest.
#include "worker/group/channel.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <array>
#include <cstring>

#include "messages/decode.h"

namespace lorafleet::worker {
namespace {

using messages::Frame;
using messages::Link;
using Length = uint32_t;

constexpr size_t kReadBytes = size_t{64} << 10;

}  // namespace

Channel::Channel(std::vector<Descriptor> sockets, std::chrono::milliseconds timeout, ChannelEvents events)
    : events_(std::move(events)), wake_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  for (Descriptor& socket : sockets)
    peers_.push_back({std::move(socket), Link({}, timeout, Link::Clock::now())});
  thread_ = std::jthread([this](const std::stop_token& stop) { run(stop); });
}

void Channel::send(int peer, messages::Epoch epoch, Frame::Body body) {
  const std::scoped_lock lock(mutex_);
  queue(peers_[peer], epoch, std::move(body));
  if (!peers_[peer].unsent.empty()) wake();
}

void Channel::queue(Peer& peer, messages::Epoch epoch, Frame::Body body) {
  Frame frame = peer.link.stamp(std::move(body), Link::Clock::now());
  frame.epoch = epoch;
  const std::string bytes = encode(frame);
  const auto length = static_cast<Length>(bytes.size());
  peer.unsent.append(reinterpret_cast<const char*>(&length), sizeof(length)).append(bytes);
  flush(peer);
}

// A socket that has failed shows so when it is next read.
void Channel::flush(Peer& peer) {
  if (peer.unsent.empty()) return;
  const ssize_t sent =
      ::send(peer.socket.number(), peer.unsent.data(), peer.unsent.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
  if (sent > 0) peer.unsent.erase(0, sent);
}

void Channel::wake() const { eventfd_write(wake_.number(), 1); }

void Channel::run(const std::stop_token& stop) {
  const std::stop_callback on_stop(stop, [this] { wake(); });
  while (!stop.stop_requested()) {
    wait();
    for (int index = 0; index < peers(); ++index) {
      std::optional<std::string> lost = receive(index);
      if (!lost) lost = keep_alive(peers_[index]);
      if (lost) return events_.on_lost(index, *lost);
    }
  }
}

void Channel::wait() {
  std::vector<pollfd> watched = {{.fd = wake_.number(), .events = POLLIN}};
  {
    const std::scoped_lock lock(mutex_);
    for (const Peer& peer : peers_)
      watched.push_back(
          {peer.socket.number(), static_cast<int16_t>(POLLIN | (peer.unsent.empty() ? 0 : POLLOUT))});
  }
  poll(watched.data(), watched.size(), Link::kTick.count());
  eventfd_t count = 0;
  if (watched.front().revents != 0) eventfd_read(wake_.number(), &count);
}

std::optional<std::string> Channel::receive(int index) {
  Peer& peer = peers_[index];
  std::array<char, kReadBytes> bytes;
  const ssize_t count = recv(peer.socket.number(), bytes.data(), bytes.size(), MSG_DONTWAIT);
  if (count < 0 && (errno == EAGAIN || errno == EINTR)) return std::nullopt;
  if (count <= 0) return "its connection closed";
  peer.unread.append(bytes.data(), count);

  std::string_view rest = peer.unread;
  for (Length length = 0; rest.size() >= sizeof(length); rest.remove_prefix(sizeof(length) + length)) {
    std::memcpy(&length, rest.data(), sizeof(length));
    if (rest.size() - sizeof(length) < length) break;
    std::optional<Frame> frame = messages::try_decode<Frame>(rest.substr(sizeof(length), length));
    if (!frame) return "it sent what is no frame";
    {
      const std::scoped_lock lock(mutex_);
      if (auto reason = peer.link.accept(*frame, Link::Clock::now())) return reason;
    }
    if (auto* message = std::get_if<messages::Message>(&frame->body))
      events_.on_message(index, frame->epoch, std::move(*message));
  }
  peer.unread.erase(0, peer.unread.size() - rest.size());
  return std::nullopt;
}

std::optional<std::string> Channel::keep_alive(Peer& peer) {
  const std::scoped_lock lock(mutex_);
  if (peer.link.heartbeat_due(Link::Clock::now())) queue(peer, {}, messages::Heartbeat{});
  flush(peer);
  return peer.link.check_silence(Link::Clock::now());
}

}  // namespace lorafleet::worker
