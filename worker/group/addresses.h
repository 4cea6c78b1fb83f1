// The addresses at which the nodes of a group reach each other.
#pragma once

#include <optional>
#include <string>

namespace lorafleet::worker {

// Addresses are numeric. These two give nothing while a name does not resolve, or no route leads to it.
std::optional<std::string> address_of(const std::string& host);
// `endpoint` is tcp://HOST:PORT. It sends nothing.
std::optional<std::string> address_towards(const std::string& endpoint);

bool is_loopback_address(const std::string& address);

}  // namespace lorafleet::worker
