// Fetches the images that a chat names by their addresses, from the hosts that the operator allows.
#pragma once

#include "gateway/api/call.h"
#include "gateway/api/field.h"

namespace lorafleet::gateway {

// Calls `then` with a body that has data URLs in their place: at once if there is nothing to fetch, and
// otherwise through the call's `resume`.
void with_fetched_images(const Services& services, const Call& call, const Field& body,
                         std::function<void(const Field&)> then);

}  // namespace lorafleet::gateway
