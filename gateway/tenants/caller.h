// Who makes a request, and on what terms.
#pragma once

#include <string>

#include "config/api_keys.h"

namespace lorafleet::gateway {

using Role = config::KeyRole;

// The default value is the only caller of a gateway that has no keys.
struct Caller {
  std::string tenant;  // Empty for an operator, unless it acts for a tenant.
  Role role = Role::kOperator;
  float share = 1;
  config::TenantLimits limits;
  std::string name;  // From the keys file. It may be empty.

  std::string who() const {
    return name.empty() ? std::string(config::kRoleNames.at(static_cast<size_t>(role))) : name;
  }
};

}  // namespace lorafleet::gateway
