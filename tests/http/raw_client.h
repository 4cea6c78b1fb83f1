// A blocking TCP client on loopback, for tests that need to control every byte.
#pragma once

#include <arpa/inet.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <stdexcept>
#include <string>
#include <string_view>

namespace lorafleet::http {

class RawClient {
 public:
  explicit RawClient(int port) : socket_(socket(AF_INET, SOCK_STREAM, 0)) {
    const timeval patience{.tv_sec = 60};  // Only a hung test waits this long.
    setsockopt(socket_, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    const sockaddr_in address{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
    if (connect(socket_, reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
      close(socket_);
      throw std::runtime_error("cannot connect");
    }
  }
  ~RawClient() { close(socket_); }
  RawClient(const RawClient&) = delete;
  RawClient& operator=(const RawClient&) = delete;

  void send(std::string_view bytes) const {
    if (::send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL) != std::ssize(bytes)) {
      throw std::runtime_error("cannot send");
    }
  }

  // Up to and including `end`.
  std::string read_until(std::string_view end) {
    while (input_.find(end) == std::string::npos) {
      if (!read_more()) throw std::runtime_error("closed after: " + input_);
    }
    std::string text = input_.substr(0, input_.find(end) + end.size());
    input_.erase(0, text.size());
    return text;
  }

  std::string read_until_closed() {
    while (read_more()) {
    }
    return input_;
  }

 private:
  bool read_more() {
    std::array<char, 1 << 16> buffer{};
    const ssize_t count = recv(socket_, buffer.data(), buffer.size(), 0);
    if (count < 0 && errno == EAGAIN) throw std::runtime_error("the server neither wrote nor closed");
    if (count > 0) input_.append(buffer.data(), count);
    return count > 0;
  }

  int socket_;
  std::string input_;
};

}  // namespace lorafleet::http
