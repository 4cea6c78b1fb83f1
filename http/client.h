// A blocking client for calls to an API, with bodies of any size streamed both ways.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "http/download.h"

namespace lorafleet::http {

class BodySource {
 public:
  virtual ~BodySource() = default;

  virtual std::string_view content_type() const = 0;
  virtual uint64_t size() const = 0;
  // Fills the start of `buffer`, and returns how much of it. It is 0 only after size() bytes.
  virtual size_t read(std::span<char> buffer) = 0;
  // A kept connection may prove closed after some of the body has gone into it.
  virtual void rewind() = 0;
};

// What its functions and its body throw ends the transfer and passes through.
struct Call {
  std::string method = "GET";
  std::string target;          // The path and query, escaped.
  BodySource* body = nullptr;  // Or null.
  // Takes the body of a 2xx reply, which Reply::body does not hold then.
  std::function<void(std::string_view)> sink;
  // Called about once a second at least, with the bytes sent, or received by `sink`. A total of 0 is unknown.
  std::function<void(uint64_t done, uint64_t total)> progress;
};

struct Reply {
  int status = 0;
  std::string content_type;
  std::string body;
};

// Keeps its connection open between calls, and follows no redirect. For one thread.
class Client {
 public:
  // Calls' targets are appended to the server's url.
  explicit Client(DownloadSource server);

  // Throws NetworkError unless a whole reply comes.
  Reply send(const Call& call);

 private:
  DownloadSource server_;
  std::unique_ptr<void, void (*)(void*)> curl_;
};

// Percent-encodes a part of a path or a query, slashes too.
std::string escape(std::string_view text);

}  // namespace lorafleet::http
