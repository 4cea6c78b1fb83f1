// Accepts connections, reads requests and writes responses. The only file that compiles Beast, which is slow.
#include "http/server.h"

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <boost/asio/co_spawn.hpp>
#include <boost/asio/detached.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <thread>
#include <unordered_set>

#include "http/acceptor.h"
#include "http/channel.h"
#include "http/outbox.h"
#include "http/parser.h"

namespace lorafleet::http {
namespace {

namespace asio = boost::asio;
namespace wire = boost::beast::http;
using asio::awaitable;
using asio::ip::tcp;
using boost::system::error_code;
using std::chrono::milliseconds;

constexpr uint32_t kMaxHeaderBytes = 32 << 10;
constexpr size_t kMaxUnparsedBytes = 64 << 10;
constexpr size_t kHeaderReadBytes = 2 << 10;
constexpr size_t kBodyReadBytes = 64 << 10;
constexpr size_t kStreamedBodyBytes = 512 << 10;  // About what is held of one at a time.
constexpr milliseconds kLinger{10000};
constexpr milliseconds kStopGrace{500};
constexpr milliseconds kAcceptRetry{100};

// What a server's connections share with other threads.
struct Activity {
  std::atomic<bool> keeps_alive = true;
  std::atomic<int> busy = 0;
};

// One client. All of it runs on the server's thread.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(Channel channel, const ServerSetup& setup, const Handlers& handlers, Activity& activity)
      : channel_(std::move(channel)),
        deadline_(channel_.socket().get_executor()),
        news_(channel_.socket().get_executor(), asio::steady_timer::time_point::max()),
        setup_(setup),
        handlers_(handlers),
        activity_(activity) {}

  awaitable<void> run() {
    bool more = true;
    while (more && !stopping_) more = co_await serve_one();
  }

  void stop() {
    stopping_ = true;
    if (!outbox_) return close();
    close_after(kStopGrace);
    news_.cancel();
  }

  void close() {
    set_busy(false);
    channel_.close();
    deadline_.cancel();
    news_.cancel();
    if (outbox_) outbox_->detach();
  }

 private:
  void set_busy(bool busy) { activity_.busy += int{busy} - int{std::exchange(busy_, busy)}; }

  // Returns whether the connection can take another request.
  awaitable<bool> serve_one() {
    Parser parser;
    parser.header_limit(kMaxHeaderBytes);
    parser.body_limit(UINT64_MAX);  // Until the headers show whether the body is streamed.
    Request request;
    const std::optional<Response> refused = co_await read(parser, request);
    if (refused) {
      // The client may take a while to go.
      request = {};
      std::string().swap(parser.get().body());
      co_await refuse(*refused);
    }
    if (refused || !channel_.is_open()) co_return false;

    Framing framing = framing_of(parser.get());
    if (!activity_.keeps_alive) framing.keep_alive = false;
    dispatch(std::move(request), framing, parser.is_done());
    const bool complete = co_await drain_outbox(parser);
    set_busy(false);
    if (complete && !parser.is_done()) co_await linger();
    co_return complete&& framing.keep_alive&& parser.is_done();
  }

  // Returns a refusal if one is due. The socket is closed if the client has left.
  awaitable<std::optional<Response>> read(Parser& parser, Request& request) {
    close_when_idle();
    reply_headers_.clear();
    error_code error;
    while (!error && !parser.is_header_done()) error = co_await parse_some(parser, kHeaderReadBytes);
    if (error) co_return refusal_for(error);

    request = request_of(parser.get());
    request.connected = connected_;
    if (handlers_.reply_headers) reply_headers_ = handlers_.reply_headers(request);
    continue_due_ = boost::beast::iequals(parser.get()[wire::field::expect], "100-continue");
    const bool streamed = handlers_.streams_body && handlers_.streams_body(request);
    if (!streamed && parser.content_length().value_or(0) > setup_.max_body_bytes)
      co_return refusal_for(wire::error::body_limit);
    if (handlers_.screen) {
      if (auto refused = handlers_.screen(request)) co_return refused;
    }
    set_busy(true);
    if (!streamed) parser.body_limit(setup_.max_body_bytes);
    // A body of no stated length is given room as it grows.
    uint64_t bytes = parser.is_done() ? 0
                     : streamed       ? kStreamedBodyBytes
                                      : parser.content_length().value_or(kBodyReadBytes);
    do {
      if (auto refused = request.reserve_body ? request.reserve_body(bytes) : std::nullopt) co_return refused;
      if (!streamed) error = co_await read_body(parser, std::exchange(bytes, bytes + kBodyReadBytes));
      if (error) co_return refusal_for(error);
    } while (!streamed && !parser.is_done());
    if (!streamed) request.body = std::move(parser.get().body());
    if (input_.size() == 0) input_.shrink_to_fit();
    close_never();
    co_return std::nullopt;
  }

  // Until the parser holds `bytes` of the body or more, or has met its end.
  awaitable<error_code> read_body(Parser& parser, size_t bytes) {
    if (std::exchange(continue_due_, false) && !parser.is_done())
      co_await write("HTTP/1.1 100 Continue\r\n\r\n");
    error_code error;
    while (!error && !parser.is_done() && parser.get().body().size() < bytes) {
      close_when_idle();
      error = co_await parse_some(parser, kBodyReadBytes);
    }
    close_never();
    co_return error;
  }

  awaitable<void> hand_over_piece(Parser& parser, const Outbox::Wish& wish) {
    const error_code error = co_await read_body(parser, wish.body_bytes);
    if (error) {
      if (const auto refused = refusal_for(error))
        outbox_->put(serialize(*refused, {}), Outbox::State::kComplete);
      co_return;
    }
    std::string& body = parser.get().body();
    std::string piece = body.substr(0, wish.body_bytes);
    body.erase(0, piece.size());
    if (parser.is_done() && outbox_->body_unread()) {
      outbox_->set_body_unread(false);
      watch_for_close();
    }
    wish.on_body(std::move(piece), parser.is_done() && body.empty());
  }

  awaitable<error_code> parse_some(Parser& parser, size_t read_bytes) {
    error_code error;
    if (input_.size() > 0) {
      input_.consume(parser.put(input_.data(), error));
      if (error != wire::error::need_more) co_return error;
      if (input_.size() > kMaxUnparsedBytes) co_return wire::error::bad_chunk;
    }
    const size_t count = co_await channel_.read_some(input_.prepare(read_bytes), error);
    input_.commit(count);
    if (error && error != Channel::kPlainHttp) close();
    co_return error;
  }

  std::optional<Response> refusal_for(const error_code& error) const {
    if (!channel_.is_open()) return std::nullopt;
    if (error == Channel::kPlainHttp)
      return refusal(400, "this port speaks HTTPS; begin its URL with https://");
    if (error == wire::error::body_limit) {
      return refusal(413,
                     fmt::format("the request's body is over the limit of {} bytes", setup_.max_body_bytes));
    }
    if (error == wire::error::header_limit) {
      return refusal(431,
                     fmt::format("the request's headers are over the limit of {} bytes", kMaxHeaderBytes));
    }
    return refusal(400, "the request is not valid HTTP: " + error.message());
  }

  Response refusal(int status, const std::string& message) const {
    if (handlers_.refusal) return handlers_.refusal(status, message);
    return {.status = status, .body = message + "\n"};
  }

  awaitable<void> refuse(Response response) {
    std::ranges::copy(reply_headers_, std::back_inserter(response.headers));
    const std::string bytes = serialize(response, {});
    co_await write(bytes);
    set_busy(false);
    co_await linger();
  }

  // Closing with input unread resets the connection, and a client that is still sending would lose the reply.
  awaitable<void> linger() {
    error_code error;
    channel_.stop_writing(error);
    if (!error) close_after(kLinger);
    while (!error) co_await channel_.read_some(input_.prepare(kBodyReadBytes), error);
  }

  void dispatch(Request request, Framing framing, bool body_read) {
    outbox_ = std::make_shared<Outbox>(
        setup_.max_stream_buffer_bytes,
        [weak = weak_from_this(), executor = channel_.socket().get_executor()](Outbox::State state) {
          asio::post(executor, [weak, state] {
            if (const auto self = weak.lock()) self->wake(state);
          });
        });
    outbox_->set_body_unread(!body_read);
    if (body_read) watch_for_close();
    const auto exchange = std::make_shared<Exchange>(outbox_, framing);
    for (const auto& [name, value] : reply_headers_) exchange->add_header(name, value);
    try {
      handlers_.handle(std::move(request), exchange);
    } catch (const std::exception& error) {
      spdlog::error("an HTTP handler failed: {}", error.what());
      exchange->reply(refusal(500, error.what()));
    }
  }

  void wake(Outbox::State state) {
    // A write to a reader that has fallen behind would not return by itself.
    if (state == Outbox::State::kBroken) close();
    news_.cancel();
  }

  // Returns whether the whole response was written.
  awaitable<bool> drain_outbox(Parser& parser) {
    error_code ignored;
    Outbox::Taken taken;
    while (channel_.is_open() && taken.state == Outbox::State::kOpen) {
      taken = outbox_->take();
      const Outbox::Wish wish = std::move(taken.wish);
      if (!taken.bytes.empty()) co_await write(taken.bytes);
      if (!channel_.is_open() || taken.state != Outbox::State::kOpen) break;
      if (wish.on_written) {
        wish.on_written();
      } else if (wish.on_body) {
        co_await hand_over_piece(parser, wish);
      } else if (taken.bytes.empty()) {
        if (stopping_) break;
        co_await news_.async_wait(noting(ignored));
      }
    }
    std::exchange(outbox_, nullptr)->detach();
    std::ignore = channel_.socket().cancel(ignored);  // Ends the watch.
    co_return channel_.is_open() && taken.state == Outbox::State::kComplete;
  }

  // Only reading shows that a client has left. What it sends ahead is kept for its next request.
  void watch_for_close() {
    channel_.socket().async_wait(
        tcp::socket::wait_read, [self = shared_from_this(), outbox = outbox_](error_code error) {
          if (error || self->outbox_ != outbox || !self->channel_.is_open()) return;
          self->input_.commit(self->channel_.read_now(self->input_.prepare(kHeaderReadBytes), error));
          if (error && error != asio::error::would_block) return self->close();
          if (self->input_.size() < kMaxUnparsedBytes) self->watch_for_close();
        });
  }

  awaitable<void> write(std::string_view bytes) {
    error_code error;
    while (!bytes.empty() && !error) {
      close_when_idle();
      const size_t count = co_await channel_.write_some(bytes, error);
      bytes.remove_prefix(count);
    }
    if (error) close();
    close_never();
  }

  void close_after(milliseconds delay) {
    deadline_.expires_after(delay);
    deadline_.async_wait([weak = weak_from_this()](error_code cancelled) {
      const auto self = weak.lock();
      // The deadline may have moved while this handler was queued.
      if (!cancelled && self && self->deadline_.expiry() <= std::chrono::steady_clock::now()) self->close();
    });
  }

  void close_when_idle() {
    if (!stopping_) close_after(milliseconds(setup_.idle_timeout_ms));
  }

  void close_never() {
    if (!stopping_) deadline_.expires_at(asio::steady_timer::time_point::max());
  }

  Channel channel_;
  asio::steady_timer deadline_;
  asio::steady_timer news_;  // Never expires: cancelled to wake drain_outbox().
  boost::beast::flat_buffer input_;
  std::shared_ptr<Outbox> outbox_;  // Of the request being answered.
  Headers reply_headers_;           // Likewise.
  bool continue_due_ = false;       // The client waits for a 100 before it sends the body.
  bool stopping_ = false;
  bool busy_ = false;
  const std::chrono::steady_clock::time_point connected_ = std::chrono::steady_clock::now();
  const ServerSetup& setup_;
  const Handlers& handlers_;
  Activity& activity_;
};

}  // namespace

class Server::Loop {
 public:
  Loop(const ServerSetup& setup, Handlers handlers)
      : setup_(setup),
        handlers_(std::move(handlers)),
        acceptor_(listen_on(context_, setup.host, setup.port)),
        endpoint_(acceptor_.local_endpoint()) {
    if (!setup.certificates.empty())
      tls_.emplace(setup.certificates, setup.private_key.empty() ? setup.certificates : setup.private_key);
    raise_descriptor_limit();
    asio::co_spawn(context_, accept(), asio::detached);
    thread_ = std::jthread([this](const std::stop_token& destroyed) {
      const std::stop_callback on_destroyed(destroyed, [this] { stop(); });
      context_.run();
    });
  }

  const tcp::endpoint& endpoint() const { return endpoint_; }
  Activity& activity() { return activity_; }

 private:
  // The thread ends once every connection has.
  void stop() {
    asio::post(context_, [this] {
      acceptor_.close();
      for (const auto& connection : std::vector(connections_.begin(), connections_.end())) connection->stop();
    });
  }

  awaitable<void> accept() {
    asio::steady_timer pause(context_);
    while (acceptor_.is_open()) {
      error_code error;
      tcp::socket socket(context_);
      co_await acceptor_.async_accept(socket, noting(error));
      if (!acceptor_.is_open()) break;
      if (error) {
        spdlog::warn("cannot accept a connection on port {}: {}", endpoint_.port(), error.message());
        pause.expires_after(kAcceptRetry);
        co_await pause.async_wait(noting(error));
      } else {
        start(std::make_shared<Connection>(Channel(std::move(socket), tls_), setup_, handlers_, activity_));
      }
    }
  }

  void start(const std::shared_ptr<Connection>& connection) {
    connections_.insert(connection);
    asio::co_spawn(context_, connection->run(), [this, connection](const std::exception_ptr& failure) {
      if (failure) spdlog::error("an HTTP connection on port {} ended with an exception", endpoint_.port());
      connection->close();
      connections_.erase(connection);
    });
  }

  ServerSetup setup_;
  Handlers handlers_;
  Activity activity_;
  std::optional<TlsIdentity> tls_;
  asio::io_context context_{1};
  tcp::acceptor acceptor_;
  tcp::endpoint endpoint_;
  std::unordered_set<std::shared_ptr<Connection>> connections_;
  std::jthread thread_;
};

Server::Server(const ServerSetup& setup, Handlers handlers)
    : loop_(std::make_unique<Loop>(setup, std::move(handlers))) {}

Server::~Server() = default;

int Server::port() const { return loop_->endpoint().port(); }

bool Server::on_loopback() const { return loop_->endpoint().address().is_loopback(); }

void Server::stop_keeping_alive() { loop_->activity().keeps_alive = false; }

bool Server::busy() const { return loop_->activity().busy > 0; }

}  // namespace lorafleet::http
