// Compares the headers Host and Origin with the names that no public DNS can give out.
#include "gateway/api/site.h"

#include <arpa/inet.h>
#include <fmt/format.h>

#include <algorithm>

#include "config/values.h"
#include "gateway/api/error.h"
#include "gateway/api/json_text.h"

namespace lorafleet::gateway {
namespace {

// Of HOST or HOST:PORT, in lower case and without a last dot.
std::string host_in(std::string_view authority) {
  std::string_view host =
      authority.substr(0, authority.starts_with('[') ? authority.find(']') + 1 : authority.find(':'));
  if (host.ends_with('.')) host.remove_suffix(1);
  return config::lower_case(host);
}

bool is_listed(const std::string& host, std::span<const std::string> allowed_hosts) {
  return std::ranges::any_of(
      allowed_hosts, [&](const std::string& allowed) { return allowed == "*" || host_in(allowed) == host; });
}

bool is_private_name(const std::string& host, bool on_loopback) {
  if (host.empty() || host == "localhost" || host.ends_with(".localhost") || host.ends_with(".internal"))
    return true;
  in_addr address = {};
  const bool is_ipv4 = inet_pton(AF_INET, host.c_str(), &address) == 1;
  if (on_loopback) return host == "[::1]" || host == "0.0.0.0" || (is_ipv4 && host.starts_with("127."));
  return is_ipv4 || host.find('.') == std::string::npos || host.ends_with(".svc") || host.ends_with(".local");
}

bool comes_from(const http::Request& request, std::span<const std::string> origins) {
  const std::string_view own = request.header("origin");
  return !own.empty() && std::ranges::any_of(origins, [&](const std::string& origin) {
    return origin == "*" || origin == own;
  });
}

bool is_preflight(const http::Request& request) {
  return request.method == "OPTIONS" && !request.header("access-control-request-method").empty();
}

}  // namespace

http::Headers cors_headers(const http::Request& request, std::span<const std::string> allowed_origins) {
  if (allowed_origins.empty()) return {};
  http::Headers headers = {{"Vary", "Origin"}};
  if (!comes_from(request, allowed_origins)) return headers;
  headers.emplace_back("Access-Control-Allow-Origin", request.header("origin"));
  if (is_preflight(request)) {
    headers.emplace_back("Access-Control-Allow-Methods", "GET, POST, PUT, PATCH, DELETE");
    headers.emplace_back("Access-Control-Allow-Headers", request.header("access-control-request-headers"));
    headers.emplace_back("Access-Control-Max-Age", "600");
  } else {
    headers.emplace_back("Access-Control-Expose-Headers", "Retry-After, X-Request-Id");
  }
  return headers;
}

std::optional<http::Response> answer_preflight(const http::Request& request,
                                               std::span<const std::string> allowed_origins) {
  if (!is_preflight(request)) return std::nullopt;
  if (comes_from(request, allowed_origins)) return http::Response{};
  return ApiError(403,
                  fmt::format(
                      "pages of {} may not call this gateway; start it with that origin in --allowed-origins",
                      json_string(clipped(request.header("origin")))))
      .response();
}

void require_own_site(const http::Request& request, std::span<const std::string> allowed_hosts,
                      std::span<const std::string> allowed_origins, bool on_loopback) {
  const std::string_view authority = request.header("host");
  const std::string host = host_in(authority);
  if (!is_private_name(host, on_loopback) && !is_listed(host, allowed_hosts)) {
    throw ApiError(
        403, fmt::format("a gateway with no keys does not answer to the host {}; start it with that name in "
                         "--allowed-hosts, or with keys",
                         json_string(clipped(host))));
  }
  const std::string_view origin = request.header("origin");
  const size_t scheme_end = origin.find("://");
  const std::string_view page = scheme_end == origin.npos ? origin : origin.substr(scheme_end + 3);
  if (origin.empty() || page == authority || is_listed(host_in(page), allowed_hosts) ||
      comes_from(request, allowed_origins))
    return;
  throw ApiError(
      403,
      fmt::format("a gateway with no keys takes no request from a page of {}; start it with that origin in "
                  "--allowed-origins",
                  json_string(clipped(origin))));
}

}  // namespace lorafleet::gateway
