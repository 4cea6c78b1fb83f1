// Tinker's API, for training loops that a client drives.
#pragma once

#include "gateway/api/call.h"

namespace lorafleet::gateway {

inline constexpr std::string_view kTinkerPrefix = "/api/v1/";

void post_to_tinker(const Services& services, const Call& call);
void get_from_tinker(const Services& services, const Call& call);
void delete_from_tinker(const Services& services, const Call& call);

}  // namespace lorafleet::gateway
