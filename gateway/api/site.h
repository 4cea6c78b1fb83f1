// Which sites' pages may call the gateway from a browser.
#pragma once

#include <span>
#include <string>

#include "http/message.h"

namespace lorafleet::gateway {

// The CORS headers that let a page of one of these origins read the reply, or send the request that it asks
// about.
http::Headers cors_headers(const http::Request& request, std::span<const std::string> allowed_origins);
// Nothing unless the request is a browser's question whether a page may send another.
std::optional<http::Response> answer_preflight(const http::Request& request,
                                               std::span<const std::string> allowed_origins);

// For a gateway with no keys. A browser would send it any page's requests, and would let the page read the
// replies if the page's own name were made to resolve to the gateway's address. Throws a 403 for a Host that
// someone else could own, or for an Origin that is neither that Host nor allowed.
void require_own_site(const http::Request& request, std::span<const std::string> allowed_hosts,
                      std::span<const std::string> allowed_origins, bool on_loopback);

}  // namespace lorafleet::gateway
