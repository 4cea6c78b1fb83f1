// Asks the resolver and the routing table.
#include "worker/group/addresses.h"

#include <netdb.h>
#include <sys/socket.h>

#include <array>
#include <memory>

#include "base/descriptor.h"
#include "base/error.h"

namespace lorafleet::worker {
namespace {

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

std::string numeric_host(const sockaddr* address, socklen_t size) {
  std::array<char, NI_MAXHOST> host = {};
  const int status = getnameinfo(address, size, host.data(), host.size(), nullptr, 0, NI_NUMERICHOST);
  invariant(status == 0, "a socket's address has a numeric form");
  return host.data();
}

}  // namespace

std::optional<std::string> address_of(const std::string& host) {
  const Addresses found = resolve(host, "0");
  return found ? std::optional(numeric_host(found->ai_addr, found->ai_addrlen)) : std::nullopt;
}

std::optional<std::string> address_towards(const std::string& endpoint) {
  const size_t start = endpoint.find("://") + 3;
  const size_t colon = endpoint.rfind(':');
  const Addresses found = resolve(endpoint.substr(start, colon - start), endpoint.substr(colon + 1));
  if (!found) return std::nullopt;
  const Descriptor probe(socket(found->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  if (connect(probe.number(), found->ai_addr, found->ai_addrlen) != 0) return std::nullopt;
  sockaddr_storage own = {};
  socklen_t size = sizeof(own);
  getsockname(probe.number(), reinterpret_cast<sockaddr*>(&own), &size);
  return numeric_host(reinterpret_cast<sockaddr*>(&own), size);
}

bool is_loopback_address(const std::string& address) {
  return address.starts_with("127.") || address == "::1";
}

}  // namespace lorafleet::worker
