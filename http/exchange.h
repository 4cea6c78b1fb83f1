// The right to answer one request, at once or as a stream, from any thread and at any later time.
#pragma once

#include <functional>
#include <memory>
#include <string_view>

#include "http/message.h"

namespace lorafleet::http {

class Outbox;

// What the request allows of its response.
struct Framing {
  bool keep_alive = false;
  bool chunks = false;     // An HTTP/1.0 client knows none, so its stream ends with the connection.
  bool head_only = false;  // A HEAD request.
};

// No call blocks. Call reply(), or start_stream(), write() and finish(), from one thread at a time. It may
// outlive the server.
class Exchange {
 public:
  Exchange(std::shared_ptr<Outbox> outbox, Framing framing);
  // Closes the connection if the response is not complete.
  ~Exchange();
  Exchange(const Exchange&) = delete;
  Exchange& operator=(const Exchange&) = delete;

  // Both come before any response. The callback runs on the thread that begins it.
  void add_header(std::string name, std::string value);
  void on_status(std::function<void(int status)> callback);

  void reply(const Response& response);

  void start_stream(const Response& head);  // Its body is the first piece.
  void write(std::string_view piece);
  void finish();

  // These let a transfer go at the pace of its slower side. One callback may wait at a time. It runs on the
  // server's thread, or is destroyed if the response has ended.
  void when_written(std::function<void()> callback);
  // For a request whose body is streamed: its next `max_bytes`, or all that is left. A reply that comes
  // before the last piece closes the connection.
  void read_body(size_t max_bytes, std::function<void(std::string piece, bool last)> callback);

  // `callback` runs at most once, if the response cannot be completed: the client left, it fell too far
  // behind, or the server stops. It runs on the server's thread, or here if that has happened already.
  void on_close(std::function<void()> callback);
  bool closed() const;

  size_t unsent_bytes() const;  // That wait behind those being written.
  // Keeps it alive until this is destroyed, and the response has left or is given up.
  void keep(std::shared_ptr<const void> owned);

 private:
  std::string begin(const Response& response, std::string_view length_line);
  std::string frame(std::string_view piece) const;

  std::shared_ptr<Outbox> outbox_;
  Framing framing_;
  Headers headers_;
  std::function<void(int)> on_status_;
};

// A whole response as it goes on the wire.
std::string serialize(const Response& response, Framing framing);

// The status and the body of what serialize() wrote.
std::pair<int, std::string_view> parse_own_response(std::string_view bytes);

}  // namespace lorafleet::http
