// Writes errors in OpenAI's shape.
#include "gateway/api/error.h"

#include <fmt/format.h>

#include "gateway/api/json_text.h"

namespace lorafleet::gateway {
namespace {

std::string_view type_of(int status) {
  switch (status) {
    case 401:
      return "authentication_error";
    case 403:
      return "permission_error";
    case 404:
      return "not_found_error";
    case 429:
      return "rate_limit_error";
    case 503:
      return "unavailable_error";
    case 504:
      return "timeout_error";
    default:
      return status < 500 ? "invalid_request_error" : "server_error";
  }
}

}  // namespace

ApiError::ApiError(int status, const std::string& message, std::string param)
    : InputError(message), status_(status), param_(std::move(param)) {}

ApiError ApiError::from(const std::exception& error) {
  if (const auto* same = dynamic_cast<const ApiError*>(&error)) return *same;
  return {dynamic_cast<const InputError*>(&error) != nullptr ? 400 : 500, error.what()};
}

ApiError ApiError::retry_after(int64_t seconds) const {
  ApiError error = *this;
  error.retry_after_s_ = seconds;
  return error;
}

std::string ApiError::member() const {
  return fmt::format(R"("error":{{"message":{},"type":"{}","param":{},"code":{}}})", json_string(what()),
                     type_of(status_), param_.empty() ? "null" : json_string(param_), status_);
}

http::Response ApiError::response() const {
  http::Response response = json_response(json());
  response.status = status_;
  if (status_ == 429 || status_ == 503)
    response.headers.emplace_back("Retry-After", std::to_string(retry_after_s_));
  if (status_ == 401) response.headers.emplace_back("WWW-Authenticate", "Bearer");
  return response;
}

http::Response json_response(std::string body) {
  return {.content_type = "application/json", .body = std::move(body)};
}

}  // namespace lorafleet::gateway
