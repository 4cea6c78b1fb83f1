// GET /v1/changes: who changed which adapter, and when.
#pragma once

#include "gateway/api/call.h"

namespace lorafleet::gateway {

void list_changes(const Services& services, const Call& call);

}  // namespace lorafleet::gateway
