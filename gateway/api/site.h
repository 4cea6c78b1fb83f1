// Keeps other sites' pages away from a gateway that has no keys. A browser would send their requests to it,
// and would let them read the replies if their own name were made to resolve to its address.
#pragma once

#include <span>
#include <string>

#include "http/message.h"

namespace lorafleet::gateway {

// Throws a 403 for a Host that someone else could own, or for an Origin that is not that Host.
void require_own_site(const http::Request& request, std::span<const std::string> allowed_hosts,
                      bool on_loopback);

}  // namespace lorafleet::gateway
