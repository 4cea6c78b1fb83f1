// The addresses that a role listens on, as this machine's own clients need them.
#pragma once

#include <optional>
#include <string>

#include "config/settings.h"

namespace lorafleet::cli {

// Throws InputError if the port is taken, so that this is known before any download.
void require_free_port(const std::string& host, std::optional<int> port, const char* flag);

bool is_loopback(const std::string& host);

// Of a URL or a ZeroMQ endpoint that ends with its port.
std::string host_of(const std::string& url);

std::string gateway_url(const config::Settings& settings, int port);

// Replaces a wildcard host in a URL or a ZeroMQ endpoint by loopback.
std::string reachable(const std::string& url);

}  // namespace lorafleet::cli
