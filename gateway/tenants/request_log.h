// A request's id, and its one line in the log.
#pragma once

#include <chrono>
#include <mutex>
#include <string>

#include "base/logging.h"
#include "http/message.h"

namespace lorafleet::gateway {

inline constexpr const char* kTraceHeader = "X-Request-Id";

// The client's own if it is short and plain, and otherwise a new one.
std::string trace_of(const http::Request& request);

// Whatever works on the request shares this, and the line is written when the last lets go. It holds nothing
// from the body, the query or the key. Any thread may call any method.
class RequestLog {
 public:
  RequestLog(const http::Request& request, std::string trace, std::string tenant);
  RequestLog(const RequestLog&) = delete;
  RequestLog& operator=(const RequestLog&) = delete;
  ~RequestLog();

  void set_status(int status);
  // A stream that began with a 200 may end with another.
  void set_outcome(int status, std::string details, const LogFields& fields);

 private:
  const std::chrono::steady_clock::time_point arrival_ = std::chrono::steady_clock::now();
  const std::string target_;
  const std::string trace_;
  const std::string tenant_;
  std::mutex mutex_;
  int status_;
  std::string details_;
  LogFields fields_;
  LogFields outcome_;
};

}  // namespace lorafleet::gateway
