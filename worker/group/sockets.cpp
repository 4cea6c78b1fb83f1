// Finds addresses, listens and dials. A node that dials first sends the secret and its rank.
#include "worker/group/sockets.h"

#include <fmt/format.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <map>
#include <memory>
#include <random>
#include <system_error>

#include "base/error.h"

namespace lorafleet::worker {
namespace {

using Clock = std::chrono::steady_clock;
using std::chrono::milliseconds;

// A connection that sends nothing delays the others for at most this long.
constexpr milliseconds kGreetingTimeout{1000};

using Addresses = std::unique_ptr<addrinfo, decltype(&freeaddrinfo)>;

Addresses look_up(const std::string& host, const std::string& port, int family = AF_UNSPEC) {
  const addrinfo hints = {.ai_flags = AI_NUMERICSERV, .ai_family = family, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (getaddrinfo(host.c_str(), port.c_str(), &hints, &found) != 0) found = nullptr;
  return {found, freeaddrinfo};
}

// A name means its IPv4 address if it has one, as it does to ZeroMQ.
Addresses resolve(std::string host, const std::string& port) {
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  Addresses found = look_up(host, port, AF_INET);
  return found ? std::move(found) : look_up(host, port);
}

messages::MeetingPlace place_of(const sockaddr* address, socklen_t size) {
  std::array<char, NI_MAXHOST> host = {};
  std::array<char, NI_MAXSERV> port = {};
  const int status = getnameinfo(address, size, host.data(), host.size(), port.data(), port.size(),
                                 NI_NUMERICHOST | NI_NUMERICSERV);
  invariant(status == 0, "a socket's address has a numeric form");
  return {host.data(), static_cast<uint16_t>(std::stoi(port.data()))};
}

messages::MeetingPlace own_end_of(const Descriptor& socket) {
  sockaddr_storage address = {};
  socklen_t size = sizeof(address);
  getsockname(socket.number(), reinterpret_cast<sockaddr*>(&address), &size);
  return place_of(reinterpret_cast<sockaddr*>(&address), size);
}

std::string last_error() { return std::generic_category().message(errno); }

// Bounds a blocking connect, send or receive.
void prepare(const Descriptor& socket, milliseconds timeout) {
  const timeval limit = {.tv_sec = timeout.count() / 1000, .tv_usec = timeout.count() % 1000 * 1000};
  const int on = 1;
  setsockopt(socket.number(), SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof(limit));
  setsockopt(socket.number(), SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof(limit));
  setsockopt(socket.number(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
}

std::string greeting(const messages::MeetingPlace& place, int node_rank) {
  return fmt::format("{}{:04}", place.secret, node_rank);
}

Descriptor listen_at(const std::string& address) {
  const Addresses found = resolve(address, "0");
  invariant(found != nullptr, "a numeric address resolves");
  Descriptor listening(socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (bind(listening.number(), found->ai_addr, found->ai_addrlen) != 0 ||
      listen(listening.number(), SOMAXCONN) != 0) {
    throw InputError(
        fmt::format("cannot listen for the group at {}: {}; --group-host must be an address of this host",
                    address, last_error()));
  }
  return listening;
}

}  // namespace

std::optional<std::string> address_of(const std::string& host) {
  const Addresses found = resolve(host, "0");
  return found ? std::optional(place_of(found->ai_addr, found->ai_addrlen).host) : std::nullopt;
}

std::optional<std::string> address_towards(const std::string& endpoint) {
  const size_t start = endpoint.find("://") + 3;
  const size_t colon = endpoint.rfind(':');
  const Addresses found = resolve(endpoint.substr(start, colon - start), endpoint.substr(colon + 1));
  if (!found) return std::nullopt;
  const Descriptor probe(socket(found->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  if (connect(probe.number(), found->ai_addr, found->ai_addrlen) != 0) return std::nullopt;
  return own_end_of(probe).host;
}

bool is_loopback_address(const std::string& address) {
  return address.starts_with("127.") || address == "::1";
}

Doorway::Doorway(const std::string& address) : socket_(listen_at(address)), place_(own_end_of(socket_)) {
  std::random_device random;
  place_.secret = fmt::format("{:08x}{:08x}{:08x}{:08x}", random(), random(), random(), random());
}

std::vector<Descriptor> Doorway::admit(int nodes, milliseconds timeout) const {
  const Clock::time_point deadline = Clock::now() + timeout;
  std::map<int, Descriptor> admitted;
  while (std::ssize(admitted) < nodes - 1) {
    const auto left = std::chrono::ceil<milliseconds>(deadline - Clock::now());
    pollfd waiting = {.fd = socket_.number(), .events = POLLIN};
    if (left.count() <= 0 || poll(&waiting, 1, static_cast<int>(left.count())) == 0) {
      throw InputError(
          fmt::format("only {} of the group's {} other nodes reached {} within {} ms; see --group-host",
                      admitted.size(), nodes - 1, place_.host, timeout.count()));
    }
    Descriptor caller(accept4(socket_.number(), nullptr, nullptr, SOCK_CLOEXEC));
    if (caller.number() < 0) continue;
    prepare(caller, kGreetingTimeout);
    std::string said(greeting(place_, 0).size(), '\0');
    if (recv(caller.number(), said.data(), said.size(), MSG_WAITALL) != std::ssize(said)) continue;
    int node_rank = 1;
    while (node_rank < nodes && said != greeting(place_, node_rank)) ++node_rank;
    if (node_rank < nodes) admitted.try_emplace(node_rank, std::move(caller));
  }
  std::vector<Descriptor> sockets;
  sockets.reserve(admitted.size());
  for (auto& [node_rank, socket] : admitted) sockets.push_back(std::move(socket));
  return sockets;
}

Descriptor enter(const messages::MeetingPlace& place, int node_rank, milliseconds timeout) {
  const Addresses found = resolve(place.host, std::to_string(place.port));
  if (!found)
    throw InputError(fmt::format("node 0 of the group listens at '{}', which is no address", place.host));
  Descriptor dialled(socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  prepare(dialled, timeout);
  const std::string said = greeting(place, node_rank);
  if (connect(dialled.number(), found->ai_addr, found->ai_addrlen) != 0 ||
      send(dialled.number(), said.data(), said.size(), MSG_NOSIGNAL) != std::ssize(said)) {
    throw InputError(fmt::format("cannot reach node 0 of the group at {} port {}: {}; see its --group-host",
                                 place.host, place.port, errno == EINPROGRESS ? "no answer" : last_error()));
  }
  return dialled;
}

}  // namespace lorafleet::worker
