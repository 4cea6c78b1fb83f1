// GET /v1/usage. docs/tenants.md states it.
#pragma once

#include "gateway/api/call.h"

namespace lorafleet::gateway {

void show_usage(const Services& services, const Call& call);

}  // namespace lorafleet::gateway
