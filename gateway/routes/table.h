// Every route of the API.
#pragma once

#include <span>

#include "gateway/api/call.h"

namespace lorafleet::gateway {

std::span<const Route> api_routes();

// /health, /ready and /metrics. Returns false for any other request, and never blocks.
bool serve_probe(const Services& services, const Call& call);

}  // namespace lorafleet::gateway
