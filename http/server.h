// An HTTP/1.1 server on a thread of its own.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "http/exchange.h"
#include "http/message.h"

namespace lorafleet::http {

struct ServerSetup {
  std::string host = "127.0.0.1";
  int port = 0;  // 0 picks a free one.
  uint64_t max_body_bytes = uint64_t{1} << 20;
  uint64_t max_stream_buffer_bytes = uint64_t{16} << 20;  // A reader that falls further behind is cut off.
  // For a request's headers, and for any progress in its body or in writing. A handler may take any time.
  // Longer than the 60 s of common load balancers, so that they close an idle connection first.
  int idle_timeout_ms = 75000;
  std::filesystem::path certificates;  // With these, it speaks HTTPS.
  std::filesystem::path private_key;   // Empty if it is in that file too.
};

// Called on the server's thread, so none may block.
struct Handlers {
  std::function<void(Request, std::shared_ptr<Exchange>)> handle;
  // Optional. Sees a request before its body is read, and may refuse it.
  std::function<std::optional<Response>(Request&)> screen;
  // Optional. Picks the requests that are handled before their body is read. Their bodies have no limit, and
  // come through Exchange::read_body.
  std::function<bool(const Request&)> streams_body;
  // Optional. Words the server's own refusals, which are plain text otherwise.
  std::function<Response(int status, const std::string& message)> refusal;
  // Optional. Headers for whatever response the request gets.
  std::function<Headers(const Request&)> reply_headers;
};

class Server {
 public:
  // Serves until destroyed. Throws InputError for a taken port, or an unusable host or certificate.
  Server(const ServerSetup& setup, Handlers handlers);
  // Gives responses that are complete a moment to leave, and closes every connection.
  ~Server();

  int port() const;
  bool on_loopback() const;

  // From any thread. Each request that comes from now on is the last of its connection.
  void stop_keeping_alive();
  // Whether a request that passed the screen is still being read, handled or written.
  bool busy() const;

 private:
  class Loop;
  std::unique_ptr<Loop> loop_;
};

}  // namespace lorafleet::http
