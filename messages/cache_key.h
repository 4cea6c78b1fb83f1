// What pools and workers' caches know an adapter by.
#pragma once

#include <string>
#include <string_view>

#include "messages/requests.gen.h"

namespace lorafleet::messages {

// DIGEST, or DIGEST:TENANT for a private adapter. If tenants shared a copy, one could time whether another
// uses the same files.
inline std::string cache_key(const AdapterChoice& choice) {
  return choice.owner.empty() ? choice.digest : choice.digest + ":" + choice.owner;
}

inline std::string digest_in(std::string_view key) { return std::string(key.substr(0, key.find(':'))); }

}  // namespace lorafleet::messages
