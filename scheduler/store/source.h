// Decides where a load by path may read, and finds the adapter's files there.
#pragma once

#include <string>
#include <vector>

#include "adapter/import/import.h"
#include "config/settings.h"

namespace lorafleet::scheduler {

enum class Caller : uint8_t {
  kCommandLine,
  kPrivateGateway,  // On this host, listening on loopback, with no keys.
  kOtherGateway,
};

struct Loader {
  Caller caller = Caller::kOtherGateway;
  std::string tenant;  // Empty for a shared name.
};

// Within an --adapter-root, tenants/NAME is that tenant's alone. A relative path is looked for there, and
// then in the root. Throws what import_adapters does, or a 403 that says nothing of whether the path exists.
std::vector<model::ImportedAdapter> import_path(const config::SchedulerSettings& settings,
                                                const std::string& path, const Loader& loader,
                                                model::ImportOptions options);

}  // namespace lorafleet::scheduler
