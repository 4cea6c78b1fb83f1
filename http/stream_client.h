// Posts JSON to one address, and reads many streams of server-sent events at once on the caller's thread.
#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <string>

#include "http/download.h"
#include "http/event_parser.h"

namespace lorafleet::http {

struct StreamEnd {
  int status = 0;       // 0 if no reply came.
  std::string body;     // The start of it, if the status is not 200.
  std::string failure;  // Why the transfer broke off; empty if it did not.
};

// Both are called only within `poll`. An InputError from `on_event` ends its stream, and is the `failure`.
struct StreamReader {
  EventParser::Sink on_event;
  std::function<void(const StreamEnd&)> on_end;
};

// Each open stream has its own HTTP/1.1 connection, which a later one reuses. Redirects are not followed.
class StreamClient {
 public:
  explicit StreamClient(DownloadSource target);
  ~StreamClient();  // Closes the open streams, and tells no reader.
  StreamClient(const StreamClient&) = delete;
  StreamClient& operator=(const StreamClient&) = delete;

  void post(std::string body, StreamReader reader);
  // Waits until there is something to do, but no longer than `patience`, and does it.
  void poll(std::chrono::steady_clock::duration patience);
  size_t open_streams() const;

 private:
  class Loop;
  std::unique_ptr<Loop> loop_;
};

}  // namespace lorafleet::http
