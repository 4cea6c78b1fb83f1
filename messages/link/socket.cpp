// Socket options and the outbox.
#include "messages/link/socket.h"

#include <fmt/format.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <array>
#include <charconv>
#include <system_error>

#include "base/error.h"
#include "messages/link/link.h"

namespace lorafleet::messages {
namespace {

// Room for a burst of submissions. A peer that falls further behind loses its epoch.
constexpr int kQueuedFrames = 1 << 16;
constexpr int64_t kMaxFrameBytes = int64_t{1} << 30;
constexpr int kGoodbyeMs = 100;

bool is_tcp_endpoint(std::string_view endpoint) {
  constexpr std::string_view kScheme = "tcp://";
  const size_t colon = endpoint.rfind(':');
  if (!endpoint.starts_with(kScheme) || colon <= kScheme.size()) return false;
  const std::string_view digits = endpoint.substr(colon + 1);
  uint16_t port = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), port);
  return error == std::errc{} && end == digits.end();
}

}  // namespace

zmq::socket_t open_socket(zmq::context_t& context, zmq::socket_type type, const std::string& endpoint) {
  if (!is_tcp_endpoint(endpoint)) {
    throw InputError(
        fmt::format("the scheduler's address '{}' is not of the form tcp://HOST:PORT", endpoint));
  }
  zmq::socket_t socket(context, type);
  socket.set(zmq::sockopt::sndhwm, kQueuedFrames);
  socket.set(zmq::sockopt::rcvhwm, kQueuedFrames);
  socket.set(zmq::sockopt::maxmsgsize, kMaxFrameBytes);
  socket.set(zmq::sockopt::linger, kGoodbyeMs);
  socket.set(zmq::sockopt::ipv6, endpoint.find('[') != std::string::npos);
  return socket;
}

Outbox::Outbox() : event_fd_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  if (event_fd_ < 0) throw std::system_error(errno, std::generic_category(), "eventfd");
}

Outbox::~Outbox() { close(event_fd_); }

void Outbox::push(Epoch epoch, Message message) {
  std::unique_lock lock(mutex_);
  letters_.emplace_back(epoch, std::move(message));
  const bool first = letters_.size() == 1;
  lock.unlock();
  if (first) wake();
}

void Outbox::wake() const { eventfd_write(event_fd_, 1); }

void Outbox::wait(zmq::socket_t& socket) const {
  std::array<zmq_pollitem_t, 2> items = {
      {{socket.handle(), 0, ZMQ_POLLIN, 0}, {nullptr, event_fd_, ZMQ_POLLIN, 0}}};
  // A signal only ends the wait early.
  zmq_poll(items.data(), items.size(), Link::kTick.count());
  eventfd_t count = 0;
  if (items[1].revents != 0) eventfd_read(event_fd_, &count);
}

Outbox::Letters Outbox::take() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(letters_, {});
}

}  // namespace lorafleet::messages
