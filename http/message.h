// An HTTP request and a response, as plain data.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace lorafleet::http {

using Headers = std::vector<std::pair<std::string, std::string>>;

struct Response {
  int status = 200;
  std::string content_type = "text/plain; charset=utf-8";
  std::string body;
  Headers headers;  // The server adds those that frame the body.
};

struct Request {
  std::string method;  // HEAD arrives as GET, and the server drops the reply's body.
  std::string path;    // Percent-decoded, without the query.
  std::string query;   // As sent.
  Headers headers;     // Names in lower case.
  std::string body;
  std::chrono::steady_clock::time_point connected;  // When its connection was accepted.
  // The screen may set this. Before the body is read, it is asked for room for so many bytes in all, and may
  // refuse.
  std::function<std::optional<Response>(uint64_t bytes)> reserve_body;

  // Empty if there is none. `name` is in lower case.
  std::string_view header(std::string_view name) const {
    for (const auto& [key, value] : headers) {
      if (key == name) return value;
    }
    return {};
  }
  Headers parameters() const;  // Of the query, decoded.
};

std::string percent_decoded(std::string_view text);

}  // namespace lorafleet::http
