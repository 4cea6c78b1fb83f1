// A client's socket, with or without TLS. For server.cpp alone.
#pragma once

#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <functional>
#include <optional>

#include "http/acceptor.h"
#include "http/tls.h"

namespace lorafleet::http {

inline auto noting(boost::system::error_code& error) {
  return boost::asio::redirect_error(boost::asio::use_awaitable, error);
}

class Channel {
 public:
  using Socket = boost::asio::ip::tcp::socket;
  using Error = boost::system::error_code;

  // A read ends with this if the client speaks plain HTTP to a port with TLS. The channel is then plain.
  static constexpr auto kPlainHttp = boost::asio::error::no_protocol_option;

  Channel(Socket socket, const std::optional<TlsIdentity>& identity) : socket_(std::move(socket)) {
    Error ignored;
    std::ignore = socket_.set_option(boost::asio::ip::tcp::no_delay(true), ignored);
    std::ignore = socket_.non_blocking(true, ignored);
    close_on_exec(socket_.native_handle());
    if (identity) tls_.emplace(*identity, socket_.native_handle());
  }

  Socket& socket() { return socket_; }
  bool is_open() const { return socket_.is_open(); }

  boost::asio::awaitable<size_t> read_some(boost::asio::mutable_buffer buffer, Error& error) {
    if (!tls_) return socket_.async_read_some(buffer, noting(error));
    return retry([this, buffer] { return tls_->read(span_of(buffer)); }, error);
  }

  boost::asio::awaitable<size_t> write_some(std::string_view bytes, Error& error) {
    if (!tls_) return socket_.async_write_some(boost::asio::buffer(bytes), noting(error));
    return retry([this, bytes] { return tls_->write(bytes); }, error);
  }

  // Without a wait: the error is would_block if nothing has come.
  size_t read_now(boost::asio::mutable_buffer buffer, Error& error) {
    if (!tls_) return socket_.read_some(buffer, error);
    const TlsSession::Transfer transfer = tls_->read(span_of(buffer));
    if (transfer.outcome == Outcome::kClosed) {
      error = boost::asio::error::eof;
    } else if (transfer.outcome != Outcome::kDone) {
      error = boost::asio::error::would_block;
    }
    return transfer.bytes;
  }

  // Later reads give the bytes as they are on the wire.
  void stop_writing(Error& error) {
    end_tls();
    tls_.reset();
    std::ignore = socket_.shutdown(Socket::shutdown_send, error);
  }

  void close() {
    end_tls();
    Error ignored;
    std::ignore = socket_.close(ignored);
  }

 private:
  using Outcome = TlsSession::Outcome;

  static std::span<char> span_of(boost::asio::mutable_buffer buffer) {
    return {static_cast<char*>(buffer.data()), buffer.size()};
  }

  void end_tls() {
    if (tls_ && is_open()) tls_->end();
  }

  boost::asio::awaitable<size_t> retry(std::function<TlsSession::Transfer()> attempt, Error& error) {
    // Other connections get a turn, however fast this one's bytes come.
    co_await boost::asio::post(socket_.get_executor(), boost::asio::use_awaitable);
    error = {};
    while (!error) {
      // A closed socket's number may be another client's by now.
      const TlsSession::Transfer transfer = is_open() ? attempt() : TlsSession::Transfer{Outcome::kClosed};
      if (transfer.outcome == Outcome::kDone) co_return transfer.bytes;
      if (transfer.outcome == Outcome::kClosed) {
        error = boost::asio::error::eof;
      } else if (transfer.outcome == Outcome::kPlainHttp) {
        tls_.reset();
        error = kPlainHttp;
      } else {
        const auto wait = transfer.outcome == Outcome::kAwaitInput ? Socket::wait_read : Socket::wait_write;
        co_await socket_.async_wait(wait, noting(error));
      }
    }
    co_return 0;
  }

  Socket socket_;
  std::optional<TlsSession> tls_;
};

}  // namespace lorafleet::http
