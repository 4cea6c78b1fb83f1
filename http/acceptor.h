// Opens a listening socket. For server.cpp alone.
#pragma once

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/resource.h>

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>

#include "base/error.h"

namespace lorafleet::http {

// Child processes must not keep a port or a client's connection open.
inline void close_on_exec(int descriptor) { fcntl(descriptor, F_SETFD, FD_CLOEXEC); }

// Each stream takes a descriptor, and the usual soft limit is 1,024.
inline void raise_descriptor_limit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = std::max(limit.rlim_cur, std::min<rlim_t>(limit.rlim_max, 1 << 16));
  setrlimit(RLIMIT_NOFILE, &limit);
}

inline boost::asio::ip::tcp::acceptor listen_on(boost::asio::io_context& context, const std::string& host,
                                                int port) {
  using boost::asio::ip::tcp;
  if (port < 0 || port > 65535) throw InputError(fmt::format("{} is not a port number", port));
  try {
    const auto found = tcp::resolver(context).resolve(host, std::to_string(port), tcp::resolver::passive);
    // For a name with both kinds of address, such as localhost, more clients try IPv4.
    tcp::endpoint endpoint = *found.begin();
    for (const auto& entry : found) {
      if (!endpoint.address().is_v4() && entry.endpoint().address().is_v4()) endpoint = entry;
    }
    tcp::acceptor acceptor(context, endpoint);
    close_on_exec(acceptor.native_handle());
    return acceptor;
  } catch (const boost::system::system_error& error) {
    if (error.code() == boost::asio::error::address_in_use) {
      throw InputError(fmt::format("port {} on {} is already in use", port, host));
    }
    throw InputError(fmt::format("cannot listen on {}:{}: {}", host, port, error.code().message()));
  }
}

}  // namespace lorafleet::http
