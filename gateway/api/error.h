// A refusal or a failure as the client sees it.
#pragma once

#include <exception>
#include <string>

#include "base/error.h"
#include "http/message.h"

namespace lorafleet::gateway {

inline constexpr int kClientClosed = 499;  // Only metrics show it.

class ApiError : public InputError {
 public:
  // `param` names the request's field that is at fault, if one is.
  ApiError(int status, const std::string& message, std::string param = {});

  // An ApiError stays as it is, other bad input becomes a 400, and the rest a 500.
  static ApiError from(const std::exception& error);

  // For a 429 or a 503, which otherwise say 1.
  ApiError retry_after(int64_t seconds) const;

  int status() const { return status_; }
  std::string member() const;  // "error":{...}
  std::string json() const { return "{" + member() + "}"; }
  http::Response response() const;

 private:
  int status_;
  std::string param_;
  int64_t retry_after_s_ = 1;
};

http::Response json_response(std::string body);

}  // namespace lorafleet::gateway
