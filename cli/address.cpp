// The addresses that a role listens on.
#include "cli/address.h"

#include <arpa/inet.h>
#include <fmt/format.h>
#include <netdb.h>
#include <sys/socket.h>

#include <cerrno>
#include <memory>

#include "base/descriptor.h"
#include "base/error.h"

namespace lorafleet::cli {

void require_free_port(const std::string& host, std::optional<int> port, const char* flag) {
  if (port.value_or(0) == 0) return;
  const addrinfo hints{.ai_flags = AI_PASSIVE, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  // The role itself reports any other fault of the address.
  if (getaddrinfo(host.c_str(), std::to_string(*port).c_str(), &hints, &found) != 0) return;
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> address(found, freeaddrinfo);
  const Descriptor probe(socket(address->ai_family, address->ai_socktype, 0));
  const int reuse = 1;
  setsockopt(probe.number(), SOL_SOCKET, SO_REUSEADDR, &reuse, sizeof reuse);
  if (bind(probe.number(), address->ai_addr, address->ai_addrlen) != 0 && errno == EADDRINUSE) {
    throw InputError(
        fmt::format("port {} on {} is already in use; choose another with {}", *port, host, flag));
  }
}

bool is_loopback(const std::string& host) {
  in_addr address{};
  return host == "localhost" || host == "::1" || host == "[::1]" ||
         (host.starts_with("127.") && inet_pton(AF_INET, host.c_str(), &address) == 1);
}

std::string host_of(const std::string& url) {
  const size_t start = url.find("://") + 3;
  return url.substr(start, url.rfind(':') - start);
}

std::string gateway_url(const config::Settings& settings, int port) {
  const std::string& host = settings.role.host;
  return fmt::format("{}://{}:{}", settings.gateway.ssl_certfile.empty() ? "http" : "https",
                     host.find(':') == std::string::npos ? host : "[" + host + "]", port);
}

std::string reachable(const std::string& url) {
  const std::string host = host_of(url);
  if (host != "0.0.0.0" && host != "*" && host != "[::]") return url;
  return url.substr(0, url.find("://") + 3) + (host == "[::]" ? "[::1]" : "127.0.0.1") +
         url.substr(url.rfind(':'));
}

}  // namespace lorafleet::cli
